#include "tuner/search/finalists.h"

#include <algorithm>
#include <set>

#include "db/results/ranking.h"
#include "db/results/retirement.h"

namespace convtune {
namespace {

// A search's few samples can be off by this much.
constexpr double contention = 1.1;

using Trials = std::vector<const Trial*>;

// Marks the best that `wanted` accepts, and up to `most` - 1 more that are in contention with it.
template <class Wanted>
void mark_leaders(Trials trials, std::optional<double> Trial::*time, int most, Wanted wanted,
                  std::set<const Trial*>& marked) {
  std::erase_if(trials, [&](const Trial* trial) { return !(trial->*time) || !wanted(*trial); });
  std::ranges::stable_sort(trials, {}, [&](const Trial* trial) { return *(trial->*time); });
  for (int i = 0; i < std::min<int64_t>(most, std::ssize(trials)); ++i) {
    if (*(trials[i]->*time) <= contention * *(trials[0]->*time)) marked.insert(trials[i]);
  }
}

}  // namespace

std::vector<const Trial*> choose_finalists(const std::vector<Trial>& trials, const Restrictions& restrictions,
                                           const std::optional<Pin>& pin) {
  Trials passed;
  std::set<std::string> variants;
  for (const Trial& trial : trials) {
    if (trial.status != Status::ok || !trial.time_us) continue;
    passed.push_back(&trial);
    variants.insert(trial.variant);
  }

  std::set<const Trial*> marked;
  const auto mark = [&](int most, auto wanted) {
    mark_leaders(
        passed, &Trial::time_us, most, [&](const Trial& trial) { return is_sound(trial) && wanted(trial); },
        marked);
  };
  const auto any = [](const Trial&) { return true; };
  mark(4, any);
  mark(2, [&](const Trial& trial) { return allows(restrictions, trial); });
  for (const Trial* generic : passed) {
    if (!generic->size_generic) continue;
    mark(1, [&](const Trial& trial) { return serves_sizes_of(trial, *generic); });
    mark(1,
         [&](const Trial& trial) { return serves_sizes_of(trial, *generic) && allows(restrictions, trial); });
  }
  mark(1, [](const Trial& trial) { return trial.deterministic; });
  mark(1, [](const Trial& trial) { return trial.workspace_bytes == 0; });
  // From here on the flawed count too: a baseline is the fastest, whether or not it may win.
  for (const std::string& variant : variants) {
    const auto is_of_variant = [&](const Trial& trial) { return trial.variant == variant; };
    mark(1, is_of_variant);
    mark_leaders(passed, &Trial::time_us, 1, is_of_variant, marked);
  }
  mark_leaders(passed, &Trial::time_us, 4, any, marked);
  mark_leaders(passed, &Trial::bare_us, 2, any, marked);

  std::erase_if(passed,
                [&](const Trial* trial) { return !marked.contains(trial) && !(pin && pin->names(*trial)); });
  std::ranges::stable_sort(passed, {}, [](const Trial* trial) { return *trial->time_us; });
  return passed;
}

}  // namespace convtune
