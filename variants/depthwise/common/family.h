// What the depthwise variants share on the host: which layers are theirs, their axes, and a cost model.
#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "variants/depthwise/common/axis_tile.cuh"
#include "variants/kernel_variant.h"

namespace convtune::depthwise {

Support supports_family(const Problem& problem);
inline bool changes_layout(const Problem& problem) {
  return problem.input().layout != problem.output().layout;
}

// `outputs` counts input steps in a transposed layer. With `spread`, a dilated axis is split by residue.
AxisTile tile_axis(const Target& target, int axis, Int outputs, bool spread);
// For kernels in which the items of a 1D layer's batch stand in for its rows.
AxisTile tile_batch(const Target& target, int items);

// Of ascending sizes, those that cut `extent` into fewer pieces than any smaller one.
std::vector<int> useful_sizes(std::vector<int> sizes, int64_t extent);
// How many of an axis's outputs interleaved tiles have to cover, in the unit of tile_axis().
int64_t tiled_extent(const Target& target, int axis, bool spread);
// The most elements of the input or the output, up to 16 bytes, that divide `count` and suit the views.
int widest_vector(const Target& target, Like side, int64_t count);
inline bool allows_vector(const Target& target, Like side, int64_t width) {
  return target.vector_width(side, width) == width;
}
// The range of inputs that are not known to be padding. It is never empty.
std::pair<Int, Int> live_inputs(const AxisTile& axis);
int count_read(const AxisTile& axis);
// The products along an axis that are not known to fall on padding.
int count_products(const AxisTile& axis);
// Whether unrolling this much stays within a limit that keeps a compilation near a second. Size-generic
// code, with its offsets computed at run time, takes about twice as long.
bool compiles_quickly(const Target& target, double unrolled, double limit);
// Instructions to finish one output.
double epilogue_instructions(const Problem& problem);

// The work of a launch. Cycles and instructions are those of one warp.
struct Cost {
  double blocks = 0;
  int64_t threads = 0;
  int64_t registers = 0;
  int64_t shared_bytes = 0;
  double instructions = 0;
  double l1_cycles = 0;
  double tensor_products = 0;  // of 16 x 8 x 16
  double l2_bytes = 0;         // of the whole launch
  double round_trips = 1;      // to memory, one after another, that a block waits for
  double parts = 1;            // of a block's work, one of which can load while another computes
};

// The blocks that an SM should run at once; 0 if not even one fits. As a launch bound, it stops the compiler
// from hoisting loads until fewer do.
int resident_blocks(const DeviceInfo& device, const Cost& cost);

// Nothing if a block does not fit an SM.
std::optional<double> estimate_us(const Target& target, const Cost& cost);

}  // namespace convtune::depthwise
