#include "tuner/history/warm_start.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/terminal_text.h"
#include "ops/spec.h"

namespace convtune {

std::vector<Trial> winners_of_similar_layers(const Database& database, const Problem& problem,
                                             const TuningKey& key) {
  constexpr std::size_t most = 4;
  auto family = database.specs_in_family(family_key(problem), key.gpu, key.cache);
  std::vector<Trial> winners;
  for (const std::string& spec : nearest_first(std::move(family), problem)) {
    const std::vector<Trial> ranking = database.ranking({spec, key.gpu, key.cache});
    if (!ranking.empty()) winners.push_back(ranking.front());
    if (winners.size() == most) break;
  }
  return winners;
}

std::optional<Candidate> untried_winner(const SearchSpace& space, const Target& target, const FileSet& files,
                                        const std::optional<Pin>& pin, const std::optional<Trial>& winner,
                                        const std::vector<Trial>& trials) {
  if (!pin && (!winner || winner->size_generic)) return std::nullopt;
  const Pin wanted = pin ? *pin : Pin{winner->variant, winner->config};
  if (wanted.variant != space.variant->name() || std::ranges::count(space.list.configs, wanted.config) == 0)
    return std::nullopt;
  Candidate rebuilt = make_candidate(*space.variant, target, wanted.config, files);
  // A pinned config must become a finalist, however slow it is.
  const bool tried = std::ranges::any_of(trials, [&](const Trial& trial) {
    return trial.hash == rebuilt.hash && trial.status != Status::build_failed &&
           (!pin || trial.status != Status::pruned);
  });
  if (tried || (!pin && rebuilt.hash == winner->hash)) return std::nullopt;
  return rebuilt;
}

std::vector<Candidate> replacements_for(const SearchSpace& space, const Target& target, const FileSet& files,
                                        const Trial& winner, std::vector<Trial> trials) {
  constexpr std::size_t most = 24;
  std::vector<Candidate> replacements;
  if (const Target generic{target.problem, target.device, Sizing::generic};
      winner.size_generic && space.variant->supports(generic) &&
      std::ranges::count(space.list.configs, with_row_multiples(winner.config, {})) > 0)
    replacements.push_back(make_candidate(*space.variant, generic, winner.config, files));
  const auto add = [&](const Config& config) {
    if (replacements.size() < most && std::ranges::count(space.list.configs, config) > 0 &&
        std::ranges::count(replacements, config, &Candidate::config) == 0)
      replacements.push_back(make_candidate(*space.variant, target, config, files));
  };
  add(winner.config);
  std::erase_if(trials,
                [&](const Trial& trial) { return trial.variant != winner.variant || !trial.is_timed(); });
  std::ranges::stable_sort(trials, {}, &Trial::time_us);
  for (const Trial& trial : trials) add(trial.config);
  for (const Config& config : space.list.configs) add(config);
  return replacements;
}

std::optional<std::string> idle_pin(const Database& database, const TuningKey& key) {
  const std::optional<Pin> pin = database.pin(key);
  if (!pin ||
      std::ranges::any_of(database.ranking(key), [&](const Trial& trial) { return pin->names(trial); }))
    return std::nullopt;
  return fmt::format(
      "it is pinned to {} {}, which has no usable result, so the fastest wins. `convtune db unpin` drops the "
      "pin",
      printable(pin->variant), printable(to_text(pin->config)));
}

}  // namespace convtune
