#include "tuner/sweep.h"

#include <fmt/core.h>

#include <algorithm>
#include <atomic>
#include <deque>
#include <future>
#include <set>

#include "base/error.h"
#include "db/upkeep.h"
#include "device/nvtx.h"
#include "ops/spec.h"
#include "tuner/layer_queue.h"
#include "tuner/progress.h"
#include "tuner/rejections.h"

namespace convtune {
namespace {

std::vector<const Layer*> distinct(const std::vector<Layer>& layers) {
  std::set<std::string> seen;
  std::vector<const Layer*> result;
  for (const Layer& layer : layers) {
    if (seen.insert(to_spec(layer.problem)).second) result.push_back(&layer);
  }
  return result;
}

std::vector<Gpu> models_of(const std::vector<Rig*>& rigs) {
  std::vector<Gpu> models;
  for (const Rig* rig : rigs) {
    if (std::ranges::count(models, gpu_of(rig->device())) == 0) models.push_back(gpu_of(rig->device()));
  }
  return models;
}

// A layer's search keeps only a few compilers busy, since it waits for its slowest kernels and for cuDNN. One
// without an end of its own waits for nothing.
int layers_at_once(Rig& rig, const TuneOptions& options) {
  constexpr int compilers_of_a_layer = 4, most_layers = 4;
  if (options.budget_seconds || options.exhaustive) return 1;
  return std::min(1 + rig.pool().size() / compilers_of_a_layer, most_layers);
}

// Lists a layer's configs, and lets idle compilers start on those that its search will try first.
std::vector<Offer> look_ahead(const Layer& layer, const TuneOptions& options, Rig& rig, bool compile) {
  const Target target{layer.problem, rig.device()};
  std::vector<Offer> offers = collect_offers(options.selection, target);
  Effort effort = effort_of(options, rig.device());
  // All will be tried, so a small space can compile whole while the worker prepares the layer.
  if (options.exhaustive) effort.opening = std::max(effort.opening, 2 * rig.pool().size());
  for (const Offer& offer : offers) {
    for (const std::size_t i : opening_of(offer.list, effort)) {
      if (!compile) return offers;
      start_compiling(make_candidate(*offer.variant, target, offer.list.configs[i], rig.files()), rig.files(),
                      rig.pool(), CompilePool::Urgency::ahead);
    }
  }
  return offers;
}

class Sweep {
 public:
  Sweep(const std::vector<Layer>& layers, const std::vector<Rig*>& rigs, const TuneOptions& options)
      : layers_(distinct(layers)),
        options_(options),
        models_(models_of(rigs)),
        progress_(static_cast<int>(layers_.size() * models_.size())) {
    for (const Gpu& model : models_) {
      queues_.emplace_back(
          layers_, std::ranges::count(rigs, model, [](const Rig* rig) { return gpu_of(rig->device()); }));
    }
  }

  void work(Rig& rig, const std::filesystem::path& path) {
    try {
      Database database = Database::open_for_writing(path);
      drain(queues_[std::ranges::find(models_, gpu_of(rig.device())) - models_.begin()], rig, database);
    } catch (...) {
      for (LayerQueue& queue : queues_) queue.close();
      throw;
    }
  }

  const SweepSummary& summary() const { return summary_; }

 private:
  struct Claim {
    const Layer* layer = nullptr;
    std::future<std::vector<Offer>> offers;
  };

  void drain(LayerQueue& queue, Rig& rig, Database& database) {
    for (Claim current = claim(queue.take(), rig, database); current.layer != nullptr;) {
      std::vector<Offer> offers = current.offers.get();
      Claim next = claim(queue.take_ahead(), rig, database);
      try {
        const Rig::MemoryClaim memory = rig.claim_memory(current.layer->problem);
        tune(*current.layer, std::move(offers), rig, database);
        rig.worker().end_layer();
      } catch (const DeviceGone& error) {
        retire(queue, *current.layer, next.layer, error.what());
        return;
      }
      queue.finish_one();
      current = next.layer != nullptr ? std::move(next) : claim(queue.take(), rig, database);
    }
  }

  void retire(LayerQueue& queue, const Layer& current, const Layer* next, const std::string& reason) {
    std::vector held{&current};
    if (next != nullptr) held.push_back(next);
    const std::size_t untuned = queue.retire(held);
    progress_.warn(
        current.name,
        untuned == 0
            ? reason + "\nIts layers go to whichever GPU of its model still works."
            : fmt::format("{}\nLayers skipped for want of this GPU: {}. Once it works, the same command "
                          "continues.",
                          reason, untuned));
    const std::lock_guard lock(mutex_);
    summary_.skipped += static_cast<int>(untuned);
  }

  Claim claim(const Layer* taken, Rig& rig, const Database& database) {
    if (taken == nullptr) return {};
    const Layer& layer = *taken;
    const bool is_new = options_.retune || database.searches(rig.setting_of(layer.problem)).empty();
    const bool compile = is_new && !options_.selection.max_candidates;
    return {&layer, std::async(std::launch::async, [this, &layer, &rig, compile] {
              return look_ahead(layer, options_, rig, compile);
            })};
  }

  void tune(const Layer& layer, std::vector<Offer> offers, Rig& rig, Database& database) {
    const auto start = std::chrono::steady_clock::now();
    try {
      const LayerSummary result = tune_layer(layer, std::move(offers), options_, rig, database,
                                             [&](const Trial&) { progress_.count_trial(layer.name); });
      for (const Trial& trial : result.rejected) {
        if (const auto text = rejections_.describe(trial, rig.device_name()))
          progress_.warn(layer.name, *text);
      }
      if (!result.was_tuned) checkpoint(database);
      for (const std::string& warning : result.warnings) progress_.warn(layer.name, warning);
      const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
      progress_.finish_layer(layer.name, fmt::format("{} trials in {:.1f} s", result.trials, elapsed.count()),
                             !result.was_tuned);
      const std::lock_guard lock(mutex_);
      ++(result.was_tuned ? summary_.already_tuned : summary_.measured);
      summary_.trials += result.trials;
      summary_.rejected += static_cast<int>(result.rejected.size());
    } catch (const OutOfMemory& error) {
      skip(layer, fmt::format("{}. Use a smaller batch or a larger device.", error.what()));
    } catch (const NoCandidate& error) {
      // With other layers to tune, one that --variant leaves out must not end the sweep.
      if (layers_.size() == 1) throw;
      skip(layer, error.what());
      if (++without_candidates_ == layers_.size() * models_.size())
        throw InputError("no layer has a candidate. Widen --variant or --config.");
    } catch (const DeviceError& error) {
      skip(layer, error.what());
    }
  }

  void skip(const Layer& layer, const std::string& reason) {
    progress_.warn(layer.name, "skipped: " + reason);
    progress_.finish_layer(layer.name, "skipped", false);
    const std::lock_guard lock(mutex_);
    ++summary_.skipped;
  }

  std::vector<const Layer*> layers_;
  const TuneOptions& options_;
  std::vector<Gpu> models_;
  std::deque<LayerQueue> queues_;  // of models_
  Progress progress_;
  Rejections rejections_{options_.selection.catalog};
  std::atomic<std::size_t> without_candidates_ = 0;
  std::mutex mutex_;
  SweepSummary summary_;
};

}  // namespace

SweepSummary sweep(const std::vector<Layer>& layers, const std::vector<Rig*>& rigs,
                   const std::filesystem::path& database, const TuneOptions& options) {
  const NvtxRange range(fmt::format("sweep of {} layers", layers.size()));
  std::vector<Rig*> all = rigs;
  std::vector<std::unique_ptr<Rig>> sharers;
  for (Rig* rig : rigs) {
    for (int slot = 1; slot < layers_at_once(*rig, options) && layers.size() > slot * rigs.size(); ++slot)
      all.push_back(sharers.emplace_back(std::make_unique<Rig>(*rig, slot)).get());
  }

  Sweep state(layers, all, options);
  const auto work = [&](Rig* rig) { state.work(*rig, database); };
  std::vector<std::future<void>> others;
  others.reserve(all.size());
  for (std::size_t i = 1; i < rigs.size(); ++i)
    others.push_back(std::async(std::launch::async, work, rigs[i]));
  for (std::unique_ptr<Rig>& sharer : sharers) {
    others.push_back(std::async(std::launch::async, [&] {
      const std::unique_ptr<Rig> ends_before_its_thread = std::move(sharer);
      work(ends_before_its_thread.get());
    }));
  }
  work(rigs[0]);
  for (auto& other : others) other.get();
  return state.summary();
}

}  // namespace convtune
