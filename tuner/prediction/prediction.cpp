#include "tuner/prediction/prediction.h"

#include "base/least.h"

namespace convtune {

std::vector<double> predicted_slowdowns(const std::vector<Prediction>& predictions) {
  std::optional<double> least_us;
  for (const Prediction& prediction : predictions) keep_least(least_us, prediction.best_us);
  std::vector<double> slowdowns;
  slowdowns.reserve(predictions.size());
  for (const Prediction& prediction : predictions)
    slowdowns.push_back(prediction.best_us ? *prediction.best_us / *least_us : 1);
  return slowdowns;
}

}  // namespace convtune
