// igemm.pointwise: 1x1 convolution, and transposed convolution whose filter equals its stride.
// Warp:  `pixels` pixels with all their channels in registers, loaded once, straight from global memory. It
//        passes over the block's columns, `columns` at a time, and stores straight from its sums.
// Block: `warps` independent warps around weights that stay in shared memory, with one barrier at its start.
// Should win where the layer is bound by memory: up to a few hundred channels.
// Should lose with more, where a warp holds too few pixels to pay for reading the weights.
#include "variants/igemm/columns.cuh"
#include "variants/igemm/pixel_fragments.cuh"

constexpr PointwiseLayout layout = FROM_HOST(PointwiseLayout);
constexpr int threads = config::warps * warp_size;
constexpr int pixel_tiles = config::pixels / 8, column_tiles = config::columns / 16;
constexpr int passes = layout.passes, block_columns = passes * config::columns;
constexpr int column_blocks = config::column_blocks;
constexpr int pass_fragments = steps * column_tiles;
constexpr int weight_bytes = passes * pass_fragments * fragment_bytes;
constexpr int run = layout.store_columns, store_pixels = planar_output ? lane_pixels : 1;

using Inputs = PixelFragments<pixel_tiles>;
using Sums = WarpSums<column_tiles, pixel_tiles>;
using Constants = ColumnConstants<Column, block_columns>;

struct Shared {
  alignas(16) char weights[weight_bytes];
  Constants constants;
};

// The pixels of the product, numbered through the batch: a conv's outputs, or a deconv's inputs.
struct Pixels {
  Dims size;
  Index count;
  InStrides in;
  OutStrides out;

  INLINE explicit Pixels(const Extents& e)
      : size(layer::transposed ? e.in : e.out),
        count(e.n * size.volume()),
        in(input_strides(e)),
        out(output_strides(e)) {}

  INLINE InOffset input_offset(Index pixel) const {
    return offset<!layer::transposed, planar_input, layout.joined_input>(in, pixel);
  }
  INLINE OutOffset output_offset(Index pixel) const {
    return offset<layer::transposed, planar_output, layout.joined_output>(out, pixel);
  }

 private:
  template <bool strided, bool planar, bool joined, class Offset>
  INLINE Offset offset(const StridesOf<Offset>& strides, UIndex pixel) const {
    constexpr Triple<int> stride = strided ? layer::stride : Triple<int>{1, 1, 1};
    if constexpr (stride.volume() > 1 || !joined) {
      const Index x = take(pixel, size.w), y = take(pixel, size.h), z = take(pixel, size.d);
      return strides.pixel(pixel, z * stride.d, y * stride.h, x * stride.w);
    } else if constexpr (planar) {
      const Index in_plane = take(pixel, size.volume());
      return strides.pixel(pixel, 0, 0, in_plane);
    } else {
      return pixel * strides.w;
    }
  }
};

INLINE Index pixels_per_round() {
  return gridDim.x / (column_blocks * layer::groups) * config::warps * config::pixels;
}

INLINE void store_pass(const KernelArgs& args, const Pixels& pixels, Index first_pixel, Index group,
                       Index block_column, int pass, const Constants& constants, const Sums& sums) {
  UNROLL
  for (int i = 0; i < 2 * column_tiles; i += run) {
    const int in_block = pass * config::columns + column_of_sum<run>(i, lane_quad());
    const Column column(group, block_column + in_block);
    const auto epilogue = constants.epilogue < planar_output ? 1 : run > (in_block);
    UNROLL
    for (int tile = 0; tile < pixel_tiles; tile += store_pixels) {
      UNROLL
      for (int half = 0; half < 2; ++half) {
        const Index pixel = first_pixel + pixel_of_slot(tile, lane_in_quad() + 4 * half);
        float values[store_pixels * run];
        UNROLL
        for (int j = 0; j < store_pixels * run; ++j) values[j] = sums.at(i + j % run, tile + j / run, half);
        store_outputs_if<store_pixels * run>(column.exists && pixel < pixels.count, args,
                                             pixels.output_offset(pixel) + column.offset(pixels.out), values,
                                             epilogue);
      }
    }
  }
}

INLINE Sums multiply_pass(const char* weights, const Inputs& inputs) {
  Sums sums;
  UNROLL
  for (int step = 0; step < steps; ++step) {
    UNROLL
    for (int tile = 0; tile < column_tiles; ++tile)
      sums.add(tile, load_weights(weights, step * column_tiles + tile), inputs.of_step[step]);
  }
  return sums;
}

// Goes over the outputs of a warp's pixels in one round.
INLINE void repair_round(const KernelArgs& args, const Pixels& pixels, Index first_pixel, Index group,
                         Index column_block, u32 lane) {
  const Repairer repairer(args, extents_of(args));
  NO_UNROLL
  for (u32 i = lane; i < config::pixels * block_columns; i += warp_size) {
    const u32 number = column_block * block_columns + i % block_columns;
    const Column column(group, number);
    UIndex pixel = first_pixel + i / block_columns;
    const Index x = take(pixel, pixels.size.w), y = take(pixel, pixels.size.h),
                z = take(pixel, pixels.size.d);
    const Dims at{z * merged_phases.d + column.phase.d, y * merged_phases.h + column.phase.h,
                  x * merged_phases.w + column.phase.w};
    repairer.repair({static_cast<Index>(pixel), at, column.channel}, [&](int channel, Triple<int> /*tap*/) {
      const u32 pass = group * column_blocks * passes + number / config::columns;
      const u32 depth = depth_of_channel(channel);
      return packed_index<run, column_tiles>((pass * steps + depth / step_channels) * column_tiles,
                                             number % config::columns, depth % step_channels);
    });
  }
}

INLINE void repair_rounds(const KernelArgs& args) {
  const ColdThread self;
  const Pixels pixels(extents_of(args));
  UIndex block = self.block;
  const Index column_block = take(block, column_blocks), group = take(block, layer::groups);
  NO_UNROLL
  for (Index first = (block * config::warps + self.warp()) * config::pixels; first < pixels.count;
       first += pixels_per_round())
    repair_round(args, pixels, first, group, column_block, self.lane());
}

KERNEL(igemm_pointwise, threads, config::blocks_per_sm) {
  const Pixels pixels(extents_of(args));
  UIndex block = blockIdx.x;
  const Index column_block = take(block, column_blocks), group = take(block, layer::groups);
  const Index pixel_step = pixels_per_round();
  Index first = (block * config::warps + warp_index()) * config::pixels;
  wait_for_earlier_kernels();

  auto& [weights, constants] = shared_as<Shared, layout.shared_bytes>();
  copy_range_async<threads, weight_bytes>(
      weights, packed_weights_of<char>(args) + i64{group * column_blocks + column_block} * weight_bytes);
  constants.start_copy<threads>(args, group, column_block * block_columns);
  commit_copies();

  PixelLoader<pixel_tiles> loads;
  const auto start_loads = [&](Index first) {
    loads.start(args, pixels.in.channel, [&](int i) {
      return PixelSource{pixels.input_offset(first + i) + group * pixels.in.group, first + i < pixels.count};
    });
  };
  start_loads(first);
  wait_copies<0>();
  __syncthreads();

  Witness witness;
  NO_UNROLL
  for (; first < pixels.count; first += pixel_step) {
    const Inputs inputs = loads.fragments();
    if constexpr (config::prefetch) start_loads(first + pixel_step);
    // Without spare registers for the next inputs, their loads start once these are used up.
    constexpr bool reloads = !config::prefetch && !layout.one_round;
    NO_UNROLL
    for (int pass = 0; pass < passes; ++pass) {
      const Sums sums = multiply_pass(weights + pass * pass_fragments * fragment_bytes, inputs);
      if constexpr (reloads && passes == 1) start_loads(first + pixel_step);
      store_pass(args, pixels, first, group, column_block * block_columns, pass, constants, sums);
      if constexpr (three_products) sums.show_to(witness);
    }
    if constexpr (reloads && passes > 1) start_loads(first + pixel_step);
    if constexpr (layout.one_round) break;
  }

  if constexpr (three_products) {
    if (!any_in_warp(witness.is_alarmed())) return;
    __syncwarp();
    repair_rounds(args);
  }
}

// Order: group, pass (through all column blocks), step, column tile.
PACKING_KERNEL(igemm_pointwise_pack) {
  constexpr Index group_passes = column_blocks * passes;
  pack_fragments(
      args, layer::groups * group_passes * pass_fragments, [&](UIndex number, FragmentPlace place) {
        const int tile = take(number, column_tiles), step = take(number, steps);
        const Index pass = take(number, group_passes);
        const Column column(
            number, pass * config::columns + column_of_sum<run>(place.sum(tile, column_tiles), place.quad));
        return source_weight(args, column.channel, channel_of_weight(step, place), column.phase.d,
                             column.phase.h, column.phase.w);
      });
}
