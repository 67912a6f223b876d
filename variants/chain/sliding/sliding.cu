// chain.sliding: a pointwise stage, and then one with few outputs, such as the end of FSRCNN or SRCNN.
// Warp: 16 adjacent pixels, row after row. It widens a row, and multiplies that at once by each row of the
// filter, into the sums of the output rows that are still open. The taps of a filter's row are columns of
// that product, so the wide values never leave the registers, and few outputs still fill a product.
// Block: adjacent warps. It adds up each output's columns, which lie in neighbouring pixels.
#include "device/kernel/predicated.cuh"
#include "device/kernel/tensor_core.cuh"
#include "device/kernel/warp.cuh"
#include "variants/chain/common/stages.cuh"
#include "variants/chain/sliding/geometry.cuh"
#include "variants/common/input.cuh"
#include "variants/common/weights.cuh"

using convtune::chain::SlidingChain;
using First = StageLayer<0>;
using Second = StageLayer<1>;

inline constexpr SlidingChain design = FROM_HOST(SlidingChain);
constexpr int window_rows = design.h.taps, column_tiles = design.column_tiles(), pitch = design.pitch();
constexpr int chunks = design.chunks, hidden_chunks = design.hidden_chunks;
constexpr int block_pixels = config::threads / warp_size * 16,
              block_points = block_pixels - design.w.taps + 1;
constexpr int input_rows = config::rows + window_rows - 1;

// One of the second product's columns.
struct Column {
  int position_w, phase_h, phase_w, channel;

  INLINE constexpr explicit Column(int number)
      : position_w(number / design.outputs),
        phase_h(number % design.outputs / Second::k / design.w.phases),
        phase_w(number % design.outputs / Second::k % design.w.phases),
        channel(number % Second::k) {}

  INLINE constexpr Triple<int> tap(int position_h) const {
    constexpr SlidingChain d = design;
    return {0, d.h.tap_at(phase_h, position_h), position_w < d.w.taps ? d.w.tap_at(phase_w, position_w) : -1};
  }
};

// One or two chunks of depth, as many as are left from `first` on.
template <int count>
INLINE void multiply(float* sums, const u32* inputs, const u32* weights, int first) {
  first + 1 < count ? mma<In>(sums, inputs, weights + first)
                    : mma_half_depth<In>(sums, inputs, weights + first);
}

// A thread's share of a row, as [chunk][half of the pixels].
struct Row {
  u32 words[chunks * 2];
};

class Strip {
 public:
  INLINE Strip(const KernelArgs& args, const Operands& operands, Index item, Point first_input)
      : args_(stage_args<0>(args, operands)), first_y_(first_input.y) {
    constexpr int start = design.weights_start / 4;
    const u32* const weights = packed_weights_of<u32>(args) + lane_index();
    UNROLL
    for (int i = 0; i < hidden_chunks * chunks; ++i)
      first_weights_[i] = load_global<1>(weights + i * warp_size).words[0];
    UNROLL
    for (int i = 0; i < window_rows * column_tiles * hidden_chunks; ++i)
      second_weights_[i] = load_global<1>(weights + start + i * warp_size).words[0];
    const Sizes sizes = sizes_of<First>(args);
    const int x = first_input.x + own_pixel();
    is_inside_[0] = inside(x, sizes.in.w), is_inside_[1] = inside(x + 8, sizes.in.w);
    offset_ = input_strides<First>(sizes).pixel(item, 0, first_y_, x) + lane_index() % 4 * 2;
  }

  INLINE Row load(int row) const {
    const Strides strides = input_strides<First>(sizes_of<First>(args_));
    Row loaded;
    UNROLL
    for (int i = 0; i < 2 * chunks; ++i) {
      const int channel = i / 2 * per_chunk;
      const bool exists = is_in_image(row) && is_inside_[i % 2] &&
                          (First::c % per_chunk == 0 || channel + lane_index() % 4 * 2 < First::c);
      const Index offset = offset_ + strides.pixel(0, 0, row, i % 2 * 8) + channel;
      loaded.words[i] = (First::plain_input ? load_global_if<2>(exists, input_of<First>(args_) + offset)
                                            : load_input<2, First>(args_, offset, exists))
                            .words[0];
    }
    return loaded;
  }

  // The window that starts at this row has its sums in `slot`, and those of earlier rows lie before it.
  INLINE void add(int row, const Row& inputs, int slot) {
    UNROLL
    for (int i = 0; i < 4 * column_tiles; ++i) sums_[slot][i / 4][i % 4] = 0;
    if (!is_in_image(row)) return;
    UNROLL
    for (int first = 0; first < hidden_chunks; first += 2) {
      u32 hidden[4];
      widen(hidden, inputs, first);
      if (first + 1 < hidden_chunks) widen(hidden + 2, inputs, first + 1);
      UNROLL
      for (int i = 0; i < window_rows * column_tiles; ++i) {
        multiply<hidden_chunks>(
            sums_[(slot + window_rows - i / column_tiles) % window_rows][i % column_tiles], hidden,
            second_weights_ + i * hidden_chunks, first);
      }
    }
    // Only the window's first row can have a phase without a tap, whose zeros must not pass an Inf on as NaN.
    if constexpr (window_rows * design.h.phases > Second::filter.h) {
      UNROLL
      for (int i = 0; i < 4 * column_tiles; ++i) {
        const bool has_tap = Column(i / 4 * 8 + lane_index() % 4 * 2 + i % 2).tap(0).h < Second::filter.h;
        sums_[slot][i / 4][i % 4] = has_tap ? sums_[slot][i / 4][i % 4] : 0.0f;
      }
    }
  }

  // Pixels beside the image keep the zeros that they start with.
  INLINE void store(int slot, float* row) const {
    UNROLL
    for (int i = 0; i < 2 * column_tiles; ++i) {
      float* const place = row + own_pixel() * pitch + lane_index() % 4 * 2 + (i % 2 * 8 * pitch + i / 2 * 8);
      if (is_inside_[i % 2]) store_shared(place, Vector<float, 2>::from(sums_[slot][i / 2] + i % 2 * 2));
    }
  }

 private:
  static INLINE int own_pixel() { return threadIdx.x / warp_size * 16 + lane_index() / 4; }
  INLINE bool is_in_image(int row) const {
    return row < input_rows && inside(first_y_ + row, sizes_of<First>(args_).in.h);
  }

  INLINE void widen(u32* hidden, const Row& inputs, int chunk) const {
    const Epilogue<2, First> epilogue(args_, chunk * per_chunk + lane_index() % 4 * 2);
    float sums[4] = {};
    UNROLL
    for (int first = 0; first < chunks; first += 2)
      multiply<chunks>(sums, inputs.words + 2 * first, first_weights_ + chunk * chunks, first);
    hidden[0] = finished_pair(epilogue, 0, sums).words[0],
    hidden[1] = finished_pair(epilogue, 0, sums + 2).words[0];
  }

  KernelArgs args_;
  int first_y_;
  Index offset_;
  bool is_inside_[2];
  u32 first_weights_[hidden_chunks * chunks], second_weights_[window_rows * column_tiles * hidden_chunks];
  float sums_[window_rows][column_tiles][4] = {};
};

// `sums` are those of the first pixel of the point's window.
INLINE void store_point(const KernelArgs& args, Index item, Point point, const float* sums) {
  constexpr SlidingChain d = design;
  constexpr int width = smaller(d.outputs & -d.outputs, 4);
  const Sizes sizes = sizes_of<Second>(args);
  const Strides strides = output_strides<Second>(sizes);
  float totals[d.outputs] = {};
  UNROLL
  for (int first = 0; first < d.w.taps * d.outputs; first += width) {
    const auto parts = load_shared<width>(sums + first / d.outputs * pitch + first);
    UNROLL
    for (int i = 0; i < width; ++i) {
      if (inside(Column(first + i).tap(0).w, Second::filter.w)) totals[(first + i) % d.outputs] += parts[i];
    }
  }
  UNROLL
  for (int i = 0; i < d.outputs; ++i) {
    const Column column(i);
    const int y = d.h.output_at(point.y, column.phase_h), x = d.w.output_at(point.x, column.phase_w);
    if (!inside(y, sizes.out.h) || !inside(x, sizes.out.w)) continue;
    const Epilogue<1, Second> epilogue(
        args,
        written_channel<Second>(column.channel, column.phase_h - d.h.shift, column.phase_w - d.w.shift));
    store_outputs<1>(args, strides.pixel(item, 0, y, x) + column.channel * strides.channel, totals + i,
                     epilogue);
  }
}

KERNEL_OF(chain_sliding, config::threads, config::blocks, KERNEL_ARGUMENT(KernelArgs) args,
          KERNEL_ARGUMENT(Operands) operands) {
  constexpr SlidingChain d = design;
  constexpr int row_words = block_pixels * pitch, round_words = window_rows * row_words;
  UIndex number = blockIdx.x;
  const int x = take(number, d.strips) * block_points, y = take(number, d.bands) * config::rows;
  const Index item = number;
  float* const buffers = shared_memory<float>();
  if (d.w.first_input(x) < 0 || d.w.first_input(x) + block_pixels > sizes_of<First>(args).in.w) {
    for (int i = 4 * threadIdx.x; i < 2 * round_words; i += 4 * config::threads)
      store_shared(buffers + i, Vector<float, 4>{});
    __syncthreads();
  }
  wait_for_earlier_kernels();

  Strip strip(args, operands, item, {d.h.first_input(y), d.w.first_input(x)});
  Row next = strip.load(0), after_next = strip.load(1);
  // After a round of as many rows as the window has, the sums are back in their slots.
  NO_UNROLL
  for (int first = 0; first < input_rows; first += window_rows) {
    float* const buffer = buffers + first / window_rows % 2 * round_words;
    UNROLL
    for (int slot = 0; slot < window_rows; ++slot) {
      const Row row = next;
      next = after_next, after_next = strip.load(first + slot + 2);
      strip.add(first + slot, row, slot);
      strip.store((slot + 1) % window_rows, buffer + slot * row_words);
    }
    __syncthreads();
    NO_UNROLL
    for (u32 i = threadIdx.x; i < window_rows * block_pixels; i += config::threads) {
      const int row = first + i / block_pixels - (window_rows - 1), column = i % block_pixels;
      if (inside(row, config::rows) && column < block_points)
        store_point(stage_args<1>(args, operands), item, {y + row, x + column}, buffer + i * pitch);
    }
  }
}

KERNEL_OF(chain_sliding_pack, packing_threads, 1, KERNEL_ARGUMENT(KernelArgs) args, i64 stage_number) {
  constexpr int first_words = design.first_words(), second_words = design.second_words();
  pack_weights<In>(
      args, (stage_number == 1 ? first_words : second_words) * warp_size * 2, [&](UIndex number) {
        const int in_chunk = take(number, per_chunk), in_tile = take(number, 8);
        const int channel = take(number, stage_number == 1 ? chunks : hidden_chunks) * per_chunk + in_chunk;
        if (stage_number == 1) return source_weight<First>(args, number * 8 + in_tile, channel, 0, 0, 0);
        const Column column(take(number, column_tiles) * 8 + in_tile);
        const Triple<int> tap = column.tap(number);
        return source_weight<Second>(args, column.channel, channel, 0, tap.h, tap.w);
      });
}
