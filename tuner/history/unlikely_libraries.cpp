#include "tuner/history/unlikely_libraries.h"

#include <algorithm>

#include "base/least.h"
#include "tuner/history/similar_layers.h"

namespace convtune {

std::vector<std::string> leave_out_unlikely_libraries(std::vector<SearchSpace>& spaces, const Target& target,
                                                      const TuningKey& key, const TuneOptions& options,
                                                      const Database& database) {
  if (options.baseline && !options.selection.max_candidates) return {};
  std::optional<double> ours_us;
  for (const SearchSpace& space : spaces) {
    if (!space.needs_device) keep_least(ours_us, space.prediction.best_us);
  }
  if (!ours_us) return {};

  const double far_behind = options.effort_on(target.device, key.cache).trusts_model ? 1.5 : 3;
  std::vector<Trial> proven = database.finalists(key);
  std::ranges::move(winners_of_similar_layers(target.problem, key, database), std::back_inserter(proven));
  std::vector<std::string> left_out;
  std::erase_if(spaces, [&](const SearchSpace& space) {
    const std::string name = space.variant->name();
    const bool is_unlikely = space.needs_device && space.prediction.best_us > far_behind * *ours_us &&
                             std::ranges::count(proven, name, &Trial::variant) == 0;
    if (is_unlikely) left_out.push_back(name);
    return is_unlikely;
  });
  return left_out;
}

}  // namespace convtune
