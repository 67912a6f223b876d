#include "db/results/candidates.h"

#include <map>

#include "db/results/ranking.h"

namespace convtune {

std::vector<Trial> one_for_each_candidate(std::span<const Trial> oldest_first) {
  std::map<std::string, Trial> by_hash;
  for (const Trial& trial : oldest_first) by_hash[trial.hash] = trial;
  for (const Trial& trial : standing_finalists(oldest_first)) by_hash[trial.hash] = trial;
  std::vector<Trial> trials;
  trials.reserve(by_hash.size());
  for (auto& entry : by_hash) trials.push_back(std::move(entry.second));
  return trials;
}

}  // namespace convtune
