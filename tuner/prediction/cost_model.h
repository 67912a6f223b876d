#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "tuner/prediction/prediction.h"
#include "tuner/prediction/trees.h"
#include "variants/variant.h"

namespace convtune {

// Corrects the variants' own estimates by what was learnt from sweeps: their levels, so that variants
// compare, and the order of each one's configs. scripts/cost_model/fit.py writes its data.
class CostModel {
 public:
  explicit CostModel(std::string_view json);
  static const CostModel& shipped();

  // Whether it has seen times of such a card.
  bool knows(const DeviceInfo& device) const;

  // Puts the list in the predicted order. A library's list may be empty, since it has no estimates.
  Prediction predict(const std::string& variant, const Target& target, ConfigList& list) const;

 private:
  using TreesByVariant = std::map<std::string, std::shared_ptr<const Trees>>;

  std::vector<double> reorder(const Trees& order, const Config& features, ConfigList& list) const;

  std::vector<int> compute_capabilities_;
  std::size_t reordered_ = 0;  // the leading configs of a list; sweeps say too little of the others
  TreesByVariant levels_, orders_;
};

}  // namespace convtune
