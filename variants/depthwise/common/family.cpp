#include "variants/depthwise/common/family.h"

#include <cmath>
#include <numeric>

namespace convtune::depthwise {
namespace {

// An H200's rates. Estimates only order the configs, so other cards need no figures of their own.
constexpr double memory_bytes_per_us = 4.3e6;
constexpr double l2_bytes_per_us = 7e6;
constexpr double round_trip_us = 0.6;
constexpr double block_start_us = 0.01;
constexpr double cycles_per_tensor_product = 1.65;  // of a whole SM
constexpr int registers_per_scheduler = 16384;

// Limits overlap, but never perfectly.
double soft_maximum(std::initializer_list<double> times) {
  double sum = 0;
  for (const double time : times) sum += time * time * time;
  return std::cbrt(sum);
}

}  // namespace

Support supports_family(const Problem& problem) {
  if (!problem.has_weights() || problem.c_per_group() != 1)
    return Support::no("needs a convolution with one input channel in each group");
  if (problem.input().layout == Layout::gnhwc || problem.output().layout == Layout::gnhwc)
    return Support::no("needs nhwc or nchw");
  // These keep the positions in an AxisTile within 32 bits.
  for (const Axis& axis : problem.axes) {
    if (axis.stride > 256) return Support::no("needs strides of at most 256");
    if (std::max({axis.span(), axis.dilation, std::abs(axis.pad), std::abs(axis.pad_after)}) > 16384)
      return Support::no("needs filter spans and pads of at most 16384");
    if (std::max(axis.in, axis.out) > 1 << 30) return Support::no("needs extents of at most 2^30");
  }
  if (problem.n > 1 << 30) return Support::no("needs a batch of at most 2^30");
  return Support::yes();
}

AxisTile tile_axis(const Target& target, int axis, Int outputs, bool spread) {
  const Axis& shape = target.problem.axes.at(axis);
  AxisTile tile{.filter = shape.filter,
                .stride = shape.stride,
                .dilation = shape.dilation,
                .pad = shape.pad,
                .transposed = target.problem.is_transposed(),
                .outputs = outputs};
  if (tile.transposed) {
    tile.outputs *= tile.stride;
  } else if (spread && tile.filter > 1) {
    tile.output_step = tile.dilation / std::gcd(tile.stride, tile.dilation);
    tile.input_step = tile.dilation;
  }
  if (target.sizing == Sizing::fixed) {
    tile.in_extent = shape.in;
    tile.out_extent = shape.out;
  }
  return tile;
}

AxisTile tile_batch(const Target& target, int items) {
  const Int extent = target.sizing == Sizing::fixed ? target.problem.n : 0;
  return {.outputs = items, .in_extent = extent, .out_extent = extent};
}

std::vector<int> useful_sizes(std::vector<int> sizes, int64_t extent) {
  const auto as_many_pieces = [&](int a, int b) { return ceil_div(extent, a) == ceil_div(extent, b); };
  sizes.erase(std::unique(sizes.begin(), sizes.end(), as_many_pieces), sizes.end());
  return sizes;
}

int64_t tiled_extent(const Target& target, int axis, bool spread) {
  return ceil_div(target.problem.axes.at(axis).out, tile_axis(target, axis, 1, spread).band_outputs());
}

int widest_vector(const Target& target, Like side, int64_t count) {
  const Tensor& tensor = side == Like::input ? target.problem.input() : target.problem.output();
  return static_cast<int>(target.vector_width(side, std::gcd(count, 16 / size_of(tensor.type))));
}

std::pair<Int, Int> live_inputs(const AxisTile& axis) {
  Int first = 0, end = axis.inputs();
  while (first + 1 < end && axis.never_inside(first)) ++first;
  while (first + 1 < end && axis.never_inside(end - 1)) --end;
  return {first, end};
}

int count_read(const AxisTile& axis) {
  int count = 0;
  for (int input = 0; input < axis.inputs(); ++input) count += axis.reads(input) ? 1 : 0;
  return count;
}

int count_products(const AxisTile& axis) {
  int count = 0;
  for (int output = 0; output < axis.outputs; ++output) {
    for (int tap = 0; tap < axis.filter; ++tap) {
      const Int input = axis.input(output, tap);
      count += input >= 0 && !axis.never_inside(input) ? 1 : 0;
    }
  }
  return count;
}

bool compiles_quickly(const Target& target, double unrolled, double limit) {
  return unrolled * (target.sizing == Sizing::generic ? 2 : 1) <= limit;
}

double epilogue_instructions(const Problem& problem) {
  const Act act = problem.act().kind;
  return 1 + 2 * problem.residuals() + (act == Act::none ? 0 : is_exact(act) ? 2 : 6);
}

int resident_blocks(const DeviceInfo& device, const Cost& cost) {
  if (cost.registers > 255 || cost.shared_bytes > device.shared_bytes_per_block) return 0;
  // Each of an SM's four schedulers has registers of its own. More than 32 warps hide no more latency.
  const int64_t warps =
      std::min<int64_t>(32, 4 * (registers_per_scheduler / 32 / round_up(cost.registers, 8)));
  const int64_t by_shared_memory =
      std::max<int64_t>(1, device.shared_bytes_per_sm / (cost.shared_bytes + 1024));
  const auto wanted = static_cast<int64_t>(std::min(16.0, std::ceil(cost.blocks / device.sm_count)));
  return static_cast<int>(std::min({wanted, warps / (cost.threads / 32), by_shared_memory}));
}

std::optional<double> estimate_us(const Target& target, const Cost& cost) {
  const double resident = resident_blocks(target.device, cost);
  if (resident == 0 || cost.blocks > INT32_MAX) return std::nullopt;
  const double blocks = std::ceil(cost.blocks / target.device.sm_count);  // of the busiest SM
  const double waves = (blocks / resident + std::ceil(blocks / resident)) / 2;
  const double warp_cycles =
      soft_maximum({cost.instructions / 4, cost.l1_cycles, cost.tensor_products * cycles_per_tensor_product});
  const double compute_us = blocks * cost.threads / 32 * warp_cycles / target.cycles_per_us();
  const double memory_us = static_cast<double>(compulsory_bytes(target.problem)) / memory_bytes_per_us;
  // On its own, a warp issues about every other cycle and waits out each trip to memory.
  const double warp_us = (2 * cost.instructions + 8 * cost.tensor_products) / target.cycles_per_us() +
                         cost.round_trips * round_trip_us;
  const double exposed_us = std::min(compute_us, memory_us) / (blocks * cost.parts) / 2;
  return warp_us / 4 + blocks * block_start_us + exposed_us +
         soft_maximum({memory_us, cost.l2_bytes / l2_bytes_per_us, compute_us, waves * warp_us});
}

}  // namespace convtune::depthwise
