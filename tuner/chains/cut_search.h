#pragma once

#include <vector>

#include "ops/chain/parts.h"

namespace convtune {

// Decides which fusions of one chain to tune, and which cuts to time. It sees only times and estimates.
class CutSearch {
 public:
  // `estimates` are of the fusions that have a kernel.
  CutSearch(int stages, std::vector<PartOffer> estimates);

  // The winner of a stage or a fusion.
  void report(const PartOffer& measured);
  // The untuned fusions of the cut that promises the least time. It never names one twice.
  std::vector<StageRange> next_fusions();
  // Those of tuned parts that this variant runs, the most promising first.
  std::vector<Config> cuts_for(std::string_view variant) const;

 private:
  int stages_;
  std::vector<PartOffer> untried_, tried_;  // estimates
  std::vector<PartOffer> measured_;
};

}  // namespace convtune
