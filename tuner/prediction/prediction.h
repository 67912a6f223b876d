#pragma once

#include <optional>
#include <vector>

namespace convtune {

// What the cost model expects of one variant on a layer.
struct Prediction {
  // Of the best config that a search will find. Nothing for a variant that the model was not fitted to.
  std::optional<double> best_us;
  // Each listed config's time over the first one's. Empty for a variant without estimates.
  std::vector<double> ratios;
  // The ratio beyond which a variant's best config is seldom found, if that is known.
  std::optional<double> margin;
};

// Each variant's time over the least. One without a prediction counts as level with the leader.
std::vector<double> predicted_slowdowns(const std::vector<Prediction>& predictions);

}  // namespace convtune
