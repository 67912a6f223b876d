// What the descriptions of the kernels of 8-bit products share.
#pragma once

#include "variants/depthwise/common/family.h"
#include "variants/plan_builder.h"
#include "variants/quantized/geometry.cuh"

namespace convtune::quantized {

constexpr double launch_cycles = 2300;

Support multiplies_8_bits(const Problem& problem);
Support is_depthwise_conv(const Problem& problem);
// What the depthwise kernels on tensor cores need.
Support has_integer_bands(const Problem& problem, Layout layout);

// In 1D, the items of the batch stand in for the rows.
depthwise::AxisTiles tile_axes(const Target& target, int64_t planes, int64_t rows, int64_t columns);
// Of those, for one run of channels.
Expr count_tiles(const Problem& problem, const Extents& e, const depthwise::AxisTiles& axes,
                 int64_t items = 1);
double count_tiles(const Problem& problem, const depthwise::AxisTiles& axes, int64_t items = 1);
// How many outputs along an axis those tiles have to cover.
int64_t extent_to_tile(const Target& target, int axis);
// Instructions to make one output of its sum.
double finishing_instructions(const Problem& problem);

// For a kernel that reads runs of so many channels, in pieces of at most so many bytes.
Source source_for(const Target& target, int64_t run_channels, int64_t widest_piece);

// For one whose threads hold at most `most` adjacent channels of a run of so many.
Stores stores_for(const Target& target, int64_t run_channels, int64_t most);

// The launch, and the pass that makes any copy.
double start_cycles(const Target& target, const Source& source);

// Adds that pass. Returns the arguments of the kernel that follows it.
std::vector<Argument> prepare_input(const Target& target, const Source& source, PlanBuilder& builder);

}  // namespace convtune::quantized
