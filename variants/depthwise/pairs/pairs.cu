// depthwise.pairs: depthwise convolution in nhwc on tensor cores, for 16-bit types.
// A 32-bit word of two channels is one fragment register, so nothing is transposed. A row of the product is a
// group of 4 adjacent output pixels x 2 channels, and a filter row is a banded matrix that keeps them apart.
// Warp:  `warp_channels` channels of the block's tile. Its 16 groups are `columns` wide, over several items.
// Block: `channels` channels of `planes` x `rows` rows, sliding down `step_rows` input rows at a time through
//        a ring of `stages` buffers. The rows are unrolled, so every shared address is a constant offset.
//        Outputs in nchw skip shared memory, since a warp's lanes hold adjacent pixels.
// Should win on 5x5, 7x7 and 3x3x3 filters.
// Should lose on 3x3 filters, where the trip through shared memory costs more than the products save.
#include "device/kernel/tensor_core.cuh"
#include "device/kernel/warp.cuh"
#include "variants/common/weights.cuh"
#include "variants/depthwise/common/finish.cuh"
#include "variants/depthwise/pairs/staging.cuh"

constexpr int warp_channels = config::warp_channels, pairs = warp_channels / 2;
constexpr int filter_rows = depth.filter * height.filter;
constexpr int advance = width.input(1, 0);  // input pixels from one output to the next
constexpr int quads = geometry.quads;       // of input pixels under a group
constexpr int groups_per_item = width.outputs / 4;

// Packed as [warp][filter row][tap][channel].
PACKING_KERNEL(depthwise_pack_pairs) {
  pack_weights<In>(args, round_up(layer::k, config::channels) * layer::taps, [&](UIndex i) {
    const int channel = take(i, warp_channels), tap_w = take(i, width.filter), tap_h = take(i, height.filter);
    const int tap_d = take(i, depth.filter);
    return source_weight(args, i * warp_channels + channel, 0, tap_d, tap_h, tap_w);
  });
}

using Band = u32[pairs][quads];
using Fragments = u32[pairs][2 * quads];
using RowSums = float[pairs][4];

// A lane's word links input pixel lane % 4 of a quad to output pixel lane / 8, in channel lane / 4 % 2.
INLINE void load_band(Band& band, const In* filter_row) {
  const int lane = lane_index(), first_tap = lane % 4 - lane / 8 * advance;
  const u32 own_channel = lane & 4 ? 0xffff0000 : 0x0000ffff;
  unrolled<quads>([&]<int quad>() {
    const auto tap =
        load_global_if<warp_channels>(inside(first_tap + 4 * quad, width.filter),
                                      filter_row + first_tap * warp_channels + 4 * quad * warp_channels);
    unrolled<pairs>([&]<int pair>() { band[pair][quad] = tap.words[pair] & own_channel; });
  });
}

INLINE void multiply_band(RowSums& sums, const Fragments& data, const Band& band) {
  unrolled<pairs * ceil_div(quads, 2)>([&]<int i>() {
    constexpr int pair = i % pairs, quad = i / pairs * 2;
    if constexpr (quad + 1 < quads) {
      mma<In>(sums[pair], data[pair] + 2 * quad, band[pair] + quad);
    } else {
      mma_half_depth<In>(sums[pair], data[pair] + 2 * quad, band[pair] + quad);
    }
  });
}

class WarpTile {
 public:
  // `channel` is the warp's first within the block.
  INLINE WarpTile(const KernelArgs& args, const Block& block, int channel)
      : args_(args), block_(block), channel_(channel), finisher_(args, block.channel + channel) {
    const In* weights = packed_weights_of<In>(args) + (block.channel + channel) * layer::taps;
    unrolled<filter_rows>(
        [&]<int row>() { load_band(bands_[row], weights + row * width.filter * warp_channels); });
    unrolled<2>([&]<int half>() {
      const u32 group = smaller(lane_index() / 4 + 8 * half, items * groups_per_item - 1);
      const int column = group % groups_per_item * 4 * advance + lane_index() % 4 + geometry.skew;
      input_offsets_[half] = (group / groups_per_item * geometry.item_pixels + column) * pitch + channel;
    });
  }

  // sums_[tap] belongs to the output row, if any, that meets the current input row through that tap.
  INLINE void next_row() {
    unrolled<height.filter>([&]<int i>() {
      constexpr int tap = height.filter - 1 - i;
      if constexpr (tap > 0) sums_[tap] = sums_[tap - 1];
    });
    sums_[0] = {};
  }

  INLINE void multiply(int row) {
    unrolled<input_planes>([&]<int plane>() {
      if constexpr (depth.reads(plane)) {
        Fragments data;
        load_fragments(data, shared().input(plane, row));
        unrolled<filter_rows>([&]<int i>() {
          constexpr int filter_row = filter_rows - 1 - i, tap = filter_row % height.filter;
          if constexpr (constexpr int output = depth.output(plane, filter_row / height.filter); output >= 0) {
            if (height.output(row, tap) >= 0)
              multiply_band(sums_[tap].planes[output], data, bands_[filter_row]);
          }
        });
      }
    });
  }

  // A lane holds pixels `lane` and `lane + 32` of the 16 groups.
  INLINE void finish_row(int row) const {
    unrolled<2 * depth.outputs>([&]<int i>() {
      constexpr int plane = i / 2, half = i % 2;
      const u32 pixel = lane_index() + 32 * half;
      float sums[warp_channels];
      unrolled<warp_channels>(
          [&]<int c>() { sums[c] = sums_[height.filter - 1].planes[plane][c / 2][2 * half + c % 2]; });
      if constexpr (planar_output) {
        store_planar(sums, output_at(plane, row, pixel));
      } else {
        store_shared(shared().output(plane, row) + pixel * pitch + channel_,
                     finisher_.finish<warp_channels>(sums, residual(plane, row, pixel)));
      }
    });
  }

  // An input that is not finite spoils a whole row of the product, so one column can tell.
  INLINE void watch_row() const {
    Witness witness;
    unrolled<depth.outputs * pairs>([&]<int i>() {
      const float* const sums = sums_[height.filter - 1].planes[i / pairs][i % pairs];
      witness.watch(sums[0], sums[2]);
    });
    if (witness.is_alarmed()) shared().alarm = 1;
  }

 private:
  INLINE void load_fragments(Fragments& data, const In* row) const {
    unrolled<2 * quads>([&]<int i>() {
      const auto pixel = load_shared<warp_channels>(row + input_offsets_[i % 2] + i / 2 * 4 * pitch);
      unrolled<pairs>([&]<int pair>() {
        data[pair][i] = pixel.access_bytes > 4 ? copy_once(pixel.words[pair]) : pixel.words[pair];
      });
    });
  }

  struct Output {
    OutOffset offset;  // of the warp's first channel
    bool exists;
  };

  INLINE Output output_at(int plane, int row, u32 pixel) const {
    const int item = pixel / width.outputs, column = pixel % width.outputs;
    const bool exists = block_.has_item(item) && block_.has_channel(channel_) && block_.d.is_stored(plane) &&
                        block_.h.is_stored(row) && block_.w.is_stored(column);
    const OutOffset offset = block_.output + block_.output_offset(plane, row, column) + item * block_.to.n +
                             channel_ * block_.to.channel;
    return {offset, exists};
  }

  INLINE Residuals<warp_channels> residual(int plane, int row, u32 pixel) const {
    if constexpr (!layer::has_residuals) return {};
    const Output output = output_at(plane, row, pixel);
    return load_residual<warp_channels>(args_, output.offset, output.exists);
  }

  INLINE void store_planar(const float* sums, Output output) const {
    unrolled<warp_channels>([&]<int c>() {
      const OutOffset offset = output.offset + c * block_.to.channel;
      store_global_if(output.exists, output_of(args_) + offset_in(offset),
                      finisher_.finish_channel<1>(c, sums, load_residual<1>(args_, offset, output.exists)));
    });
  }

  const KernelArgs& args_;
  const Block block_;
  const int channel_;
  const Finisher<warp_channels> finisher_;
  Band bands_[filter_rows];
  int input_offsets_[2];
  struct {
    RowSums planes[depth.outputs];
  } sums_[height.filter] = {};
};

// Goes over the outputs of a warp's channels.
INLINE void repair_warp_tile(const KernelArgs& args) {
  const Tensors tensors = Tensors(args).with_batch_as_rows();
  const ColdThread self;
  const Block block = place_block(tensors, self.block);
  const int first = self.warp() * warp_channels;
  const auto weight_index = [&](int channel, Triple<int> tap) {
    const int number = (tap.d * height.filter + tap.h) * width.filter + tap.w;
    return (block.channel + first) * layer::taps + number * warp_channels + channel;
  };
  block.repair<warp_size, warp_channels>(args, tensors, self.lane(), first, weight_index);
}

KERNEL(depthwise_pairs, threads, geometry.blocks_per_sm) {
  constexpr int head_start = config::stages < steps ? config::stages - 1 : steps;
  const Block block = place_block(Tensors(args).with_batch_as_rows(), blockIdx.x);
  const InputRoutes inputs = input_routes(args, block);
  wait_for_earlier_kernels();  // the rest of the set-up hides behind the first copies
  UNROLL
  for (int step = 0; step < head_start; ++step) start_loading(block, inputs, step);
  WarpTile tile(args, block, threadIdx.x / warp_size * warp_channels);
  clear_side_padding();
  if (threadIdx.x == 0) shared().alarm = 0;
  const OutputRoutes outputs = output_routes(args, block);

  UNROLL
  for (int row = 0; row < height.inputs(); ++row) {
    const bool is_staged = row >= geometry.first_row && row < geometry.end_row;
    if (is_staged && (row - geometry.first_row) % config::step_rows == 0) {
      const int step = (row - geometry.first_row) / config::step_rows;
      wait_copies<head_start - 1>();
      __syncthreads();
      start_loading(block, inputs, step + head_start);
      flush(block, outputs, step - 1);
    }
    tile.next_row();
    if (is_staged) tile.multiply(row);
    if (const int complete = height.output(row, height.filter - 1); complete >= 0) {
      if (height.is_witness(complete, height.outputs)) tile.watch_row();
      tile.finish_row(complete);
    }
  }
  __syncthreads();
  const bool alarmed = shared().alarm != 0;
  flush(block, outputs, steps - 1);
  if (!alarmed) return;
  __syncthreads();
  repair_warp_tile(args);
}
