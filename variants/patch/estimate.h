// What a design takes of a GPU, and about how long it runs.
#pragma once

#include <string_view>
#include <utility>
#include <vector>

#include "variants/patch/design.h"

namespace convtune::patch {

// How a variant brings inputs to the tensor cores.
struct Feed {
  Box patch{};
  int64_t patch_bytes = 0;
  int64_t load_width = 0;  // elements
  bool asynchronous = false;
  int64_t passes = 1, pass_steps = 0;
  bool has_zero_weights = false;                                // that meet real inputs
  std::vector<std::pair<std::string_view, int64_t>> constants;  // for the kernel

  // For the estimate alone.
  double depth = 0;       // steps, counting a half step as half
  double live_share = 1;  // of the products; the rest have no weights and are skipped
  double fragment_loads = 0, fragment_wavefronts = 0;  // of a job
  double patch_loads = 0, patch_instructions = 0;      // of a tile, in warps
  int64_t fragment_registers = 0, load_registers = 0;
};

struct Occupancy {
  int64_t stage_offset, weights_offset, shared_bytes;
  int64_t slice_bytes;  // of packed weights
  int64_t blocks_per_sm;
  int64_t blocks_per_column;  // that run at once, and share the tiles
  bool persistent;            // whether a block may get a second tile
};

// Nothing if a block does not fit, or if the config asks for what would go unused.
std::optional<Occupancy> occupancy_of(const Design& design, const Feed& feed);

double estimate_us(const Design& design, const Feed& feed, const Occupancy& occupancy);

}  // namespace convtune::patch
