// What a design takes of a GPU, and about how long it runs.
#pragma once

#include <variant>

#include "variants/patch/design.h"

namespace convtune::patch {

// With what the estimate needs to know of it.
struct CostedPath : InputPath {
  std::variant<FoldedLines, ShiftedPatch> layout;
  double depth = 0;       // steps, counting a half step as half
  double live_share = 1;  // of the products; the rest have no weights and are skipped
  double fragment_loads = 0, fragment_wavefronts = 0;  // of a job
  double patch_loads = 0, patch_instructions = 0;      // of a tile, in warps
  int64_t fragment_registers = 0, load_registers = 0;
};

struct Residence : Occupancy {
  int64_t blocks_per_column;  // that run at once, and share the tiles
};

// Of packed weights.
inline int64_t slice_bytes(const Design& design, const InputPath& path) {
  return path.passes * path.pass_steps * design.products() * 256;
}

// Nothing if a block does not fit, or if the config asks for what would go unused.
std::optional<Residence> occupancy_of(const Design& design, const CostedPath& path);

double estimate_us(const Design& design, const CostedPath& path, const Residence& occupancy);

}  // namespace convtune::patch
