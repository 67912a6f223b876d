// All that follows from a config of wgrad.patches: the tile of points, the stages and the grid.
#pragma once

#include <optional>

#include "variants/variant.h"
#include "variants/wgrad/patch_tiling.cuh"

namespace convtune::wgrad {

constexpr int fewest_points = 64;

struct PatchParams {
  int cells, taps;  // of the input, in a panel
  int columns;      // cells of the gradient, in a warp
  int bundles, row_warps, column_warps, warps;
  int points;
  int blocks;  // on an SM
};

// A layer's channels as the kernel sees them.
struct Bundles {
  explicit Bundles(const Problem& problem);

  bool folds;
  int64_t groups, count;
  int64_t channels, out_channels;  // of one
  Triple<int64_t> filter;
};

struct PatchDesign {
  PatchTiling tiling;
  int64_t panels, splits;
  double cycles;
};

// Cycles, for a block that takes `turns` tiles and whose lanes keep four sums of each of `fragments`.
double estimate_patches(const Target& target, const PatchParams& params, const PatchDesign& design,
                        int64_t turns, int64_t fragments);

// Nothing if it does not fit an SM, or would leave much of one idle.
std::optional<PatchDesign> design_patches(const Target& target, const PatchParams& params);

}  // namespace convtune::wgrad
