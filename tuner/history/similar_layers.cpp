#include "tuner/history/similar_layers.h"

#include "ops/spec.h"

namespace convtune {

std::vector<Trial> winners_of_similar_layers(const Problem& problem, const TuningKey& key,
                                             const Database& database) {
  constexpr std::size_t most = 4;
  std::vector<Trial> winners;
  auto family = database.specs_in_family(family_key(problem), key.gpu, key.cache);
  for (const std::string& spec : nearest_first(std::move(family), problem)) {
    const std::vector<Trial> ranking = database.ranking({spec, key.gpu, key.cache});
    if (!ranking.empty()) winners.push_back(ranking.front());
    if (winners.size() == most) break;
  }
  return winners;
}

}  // namespace convtune
