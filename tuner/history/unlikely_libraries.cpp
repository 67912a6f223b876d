#include "tuner/history/unlikely_libraries.h"

#include <algorithm>

#include "base/least.h"
#include "tuner/history/similar_layers.h"

namespace convtune {

std::vector<std::string> leave_out_unlikely_libraries(std::vector<SearchSpace>& spaces, const Target& target,
                                                      const TuningKey& key, const TuneOptions& options,
                                                      const Database& database) {
  if (options.is_thorough()) return {};
  std::optional<double> ours_us;
  bool is_trusted = !options.restrictions.max_workspace_bytes;
  for (const SearchSpace& space : spaces) {
    // The author of a kernel wants to see it beside them.
    if (is_user_variant(space.variant->name()) && !space.list.configs.empty()) is_trusted = false;
    if (space.needs_device || !space.prediction.best_us) continue;
    keep_least(ours_us, space.prediction.best_us);
    is_trusted = is_trusted && space.prediction.is_calibrated;
  }
  if (!ours_us || (!is_trusted && !options.selection.max_candidates)) return {};

  const double far_behind = is_trusted ? 1.5 : 3;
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
