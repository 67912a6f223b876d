#include "tuner/worker/pipeline.h"

#include <algorithm>
#include <thread>

#include "base/error.h"
#include "base/hash.h"

namespace convtune {
namespace {

constexpr auto poll_interval = std::chrono::milliseconds(2);
constexpr int most_library_calls = 32;

bool is_done(const std::shared_future<std::string>& future) {
  return future.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
}

}  // namespace

std::vector<std::shared_future<std::string>> start_compiling(const Candidate& candidate, const FileSet& files,
                                                             CompilePool& pool,
                                                             CompilePool::Urgency urgency) {
  std::vector<std::shared_future<std::string>> binaries;
  if (!candidate.refusal.empty()) return binaries;
  for (const KernelModule& module : candidate.plan.modules) {
    binaries.push_back(
        pool.submit(make_job(module.source, files, candidate.plan.architecture), candidate.label(), urgency));
  }
  return binaries;
}

void Pipeline::add(std::size_t tag, Candidate candidate) {
  auto binaries = start_compiling(candidate, files_, pool_, CompilePool::Urgency::now);
  BuiltCandidate built{candidate.blank_trial()};
  items_.push_back({{tag, std::move(candidate), std::move(built)}, std::move(binaries)});
}

std::size_t Pipeline::drop(const std::function<bool(std::size_t tag)>& is_chosen) {
  return items_.remove_if([&](const Item& item) { return is_chosen(item.ready.tag); });
}

bool Pipeline::has_room() const {
  const auto calls =
      std::ranges::count_if(items_, [](const Item& item) { return item.ready.candidate.calls_library(); });
  return calls < most_library_calls && std::ssize(items_) - calls <= pool_.size();
}

void Pipeline::finish_compiling(Item& item) {
  item.compiled = true;
  Candidate& candidate = item.ready.candidate;
  try {
    for (std::size_t i = 0; i < item.binaries.size(); ++i)
      candidate.plan.modules[i].binary = item.binaries[i].get();
  } catch (const BuildError& error) {
    candidate.refusal = error.what();
  }
  item.ready.built.refusal = candidate.refusal;
  if (!candidate.refusal.empty()) return;
  item.ready.built.plan = serialize(candidate.plan);
  if (candidate.calls_library()) {
    worker_.preload(item.ready.built);
    item.preloaded_hash = content_hash(item.ready.built.plan);
    item.preloaded_at = std::chrono::steady_clock::now();
  }
}

Pipeline::Ready Pipeline::take() {
  while (true) {
    for (Item& item : items_) {
      if (!item.compiled && std::ranges::all_of(item.binaries, is_done)) finish_compiling(item);
    }
    const bool any_preloaded =
        std::ranges::any_of(items_, [](const Item& item) { return !item.preloaded_hash.empty(); });
    const auto loading = any_preloaded ? worker_.still_loading() : std::vector<std::string>();
    const auto found = std::ranges::find_if(items_, [&](const Item& item) {
      // A load that hangs is handed on, and so runs into the worker's time limit.
      return item.compiled && (std::ranges::count(loading, item.preloaded_hash) == 0 ||
                               std::chrono::steady_clock::now() - item.preloaded_at > patience_);
    });
    if (found != items_.end()) {
      Ready ready = std::move(found->ready);
      items_.erase(found);
      return ready;
    }
    std::this_thread::sleep_for(poll_interval);
  }
}

}  // namespace convtune
