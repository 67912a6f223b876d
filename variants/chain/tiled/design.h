#pragma once

#include <optional>
#include <vector>

#include "variants/chain/tiled/geometry.cuh"
#include "variants/variant.h"

namespace convtune::chain {

struct Params {
  int tile_h, tile_w;  // in points of the last stage
  int threads;
  int blocks;  // that share an SM
  int rows;    // the most products of 16 points in a warp's job
  int merged;  // the rows of the last stage's grid that make one point
};

std::vector<int> mergeable_rows(const Problem& last);

// Nothing if the config is illegal or pointless.
std::optional<ChainDesign> design_for(const Target& target, const Params& params);
int64_t shared_bytes_of(const ChainDesign& design);

// Stages that pass their values on in registers, and so share their jobs.
struct Run {
  int64_t first, end;
};
std::vector<Run> runs_of(const ChainDesign& design);

// For all `blocks` that share an SM.
double cycles_of_run(const Problem& chain, const ChainDesign& design, Run run, int64_t warps, double blocks);
double estimated_us(const Target& target, const Params& params, const ChainDesign& design);

}  // namespace convtune::chain
