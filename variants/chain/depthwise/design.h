#pragma once

#include <optional>

#include "variants/chain/depthwise/geometry.cuh"
#include "variants/variant.h"

namespace convtune::chain {

struct DepthwiseParams {
  int tile_h, tile_w;  // in outputs of the depthwise stage
  int rows, columns;   // of a thread's patch of those
  int slice;           // of its channels
  int threads;
  int blocks;  // that share an SM

  int64_t patches() const { return int64_t{tile_h / rows} * (tile_w / columns); }
};

struct DepthwiseDesign : DepthwiseChain {
  int64_t shared_bytes = 0;
};

// The index of the stage. Nothing unless it is alone between at most one pointwise stage on either side, or a
// norm after it.
std::optional<int> depthwise_stage_of(const Problem& chain);

// Nothing if the config is illegal or pointless.
std::optional<DepthwiseDesign> design_for(const Target& target, const DepthwiseParams& params);

// For all `blocks` that share an SM. Without `expansion` it is the projection, which leaves its sums as they
// are.
double cycles_of_pointwise(const Pointwise& stage, const Problem* expansion, int64_t warps, double blocks);
double estimated_us(const Target& target, const DepthwiseParams& params, const DepthwiseDesign& design);

}  // namespace convtune::chain
