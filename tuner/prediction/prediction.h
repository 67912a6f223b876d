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
  // Whether the errors of `best_us` are known on such a card and layer, so that a search may leave things out
  // on its word.
  bool is_calibrated = false;
};

}  // namespace convtune
