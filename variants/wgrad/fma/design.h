// From a config of wgrad.fma to its tiling, and a rough time for that.
#pragma once

#include <optional>

#include "variants/variant.h"
#include "variants/wgrad/fma/geometry.cuh"

namespace convtune::wgrad_fma {

struct Params {
  int taps, channels, filters, rows, columns, channel_threads, filter_threads, threads, blocks, stages;

  int64_t sums() const { return int64_t{taps} * channels * filters; }
};

struct Design {
  FmaTiling tiling;
  int64_t panels, splits, turns;
  double input_load_cycles, gradient_load_cycles;  // of one load of a warp
  double cycles;
};

// Nothing for an illegal or pointless config.
std::optional<Design> design(const Target& target, const Params& params);

// The part of the tiling that no estimate needs.
void share_moves(const Target& target, Design& design);

double estimate_cycles(const Target& target, const Params& params, const Design& design);

}  // namespace convtune::wgrad_fma
