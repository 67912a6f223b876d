#pragma once

#include "variants/chain/common/stage_list.cuh"
#include "variants/common/sized_window.h"
#include "variants/plan_builder.h"

namespace convtune::chain {

// Along one axis. Far beyond any shared memory, and far from any overflow.
constexpr int64_t most_tile_points = 1 << 16;

// What every fused kernel asks of a chain.
Support supports_fusing(const Target& target);

// What those ask that keep a tile of each stage in shared memory.
Support supports_tiles(const Target& target);

// A dense conv whose outputs each read their own pixel.
bool is_plain_pointwise(const Problem& stage);

// For all phases of a deconv.
SizedWindow shortest_window(const Problem& stage, const Axis& axis);

StageList stage_list(const Target& chain);
// The kernel's argument of the type Operands.
StageOperands stage_operands(const Problem& chain);

// Roughly, those that take a sum of this stage to a value of 16 bits.
double instructions_to_finish(const Problem& stage);

}  // namespace convtune::chain
