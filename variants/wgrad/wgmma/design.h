// What follows from a config of wgrad.wgmma: the panel, the tile, the stages and a rough time.
#pragma once

#include <optional>

#include "variants/variant.h"
#include "variants/wgrad/wgmma/tiling.cuh"

namespace convtune::wgrad::hopper {

struct Params {
  int taps, products, warpgroups, columns, points, cluster, joins, strips;

  int64_t held_rows() const { return int64_t{64} * products * warpgroups; }
};

struct Design {
  Tiling tiling;
  int64_t panels, tap_boxes, tiles;
  int64_t parts;     // clusters with the same panel
  double conflicts;  // how many times as long the banks make a load from the patch
  double cycles;
};

std::optional<Design> design_of(const Target& target, const Params& params);

// The blocks that run at once in clusters of this size.
int64_t resident_blocks(const DeviceInfo& device, int cluster);

double estimate_cycles(const Target& target, const Params& params, const Design& design);

// The box of whole taps, rows and planes of the filter that has so many taps, if there is one.
std::optional<Triple<int64_t>> tap_box(const Problem& p, int64_t taps);

bool is_pointwise(const Problem& p);

// What the length of the rows of the input or the gradient is known to be a multiple of.
int64_t row_factor(const Target& target, Like tensor);

}  // namespace convtune::wgrad::hopper
