// quantized.mma: a conv or deconv of 8-bit values as a matrix product of pixels by channels, on tensor cores.
// Block: a tile of both, of one group. A ring of stages in shared memory is filled by asynchronous copies.
// Warp: a part of that tile. Its sums go from registers straight to the output.
#include "device/kernel/shared.cuh"
#include "device/kernel/tensor_core.cuh"
#include "variants/common/transfer.cuh"
#include "variants/quantized/mma_tile.cuh"

using convtune::quantized::Stores;

constexpr int cell_bytes = 16, cells_per_row = stage_depth / cell_bytes;
constexpr int store_width = FROM_HOST(Stores).width;

struct Stage {
  SharedArray<Factor, tile_rows * stage_depth, 128> pixels;
  SharedArray<Weight, weight_stage_bytes, 128> weights;

  // Eight rows of one cell then lie in different banks.
  INLINE Factor* cell(int row, int number) {
    return pixels.data() + row * stage_depth + (number ^ row / 2 % cells_per_row) * cell_bytes;
  }
};

struct Pixel {
  Index item;
  Dims at;

  INLINE Pixel(const Sizes& sizes, UIndex number) {
    at.w = take(number, sizes.out.w), at.h = take(number, sizes.out.h), at.d = take(number, sizes.out.d);
    item = number;
  }
  Pixel() = default;
};

// The input's coordinate that a tap brings to an output's. It lies outside the input if there is none.
template <int axis>
INLINE Index source_coordinate(const Sizes& sizes, Index output, int tap) {
  constexpr Triple<int> stride = layer::stride, pad = layer::pad, dilation = layer::dilation;
  if constexpr (axis < 3 - layer::rank) return 0;
  if constexpr (layer::transposed) {
    const Index position = output + pad[axis] - tap * dilation[axis];
    return position % stride[axis] == 0 ? position / stride[axis] : -1;
  }
  return padded(output * stride[axis] - pad[axis] + tap * dilation[axis], sizes.in[axis]);
}

// A thread's share of bringing the pixels to shared memory: one cell of several rows.
class Gatherer {
 public:
  INLINE Gatherer(const KernelArgs& args, const Extents& e, Index first_pixel, Index run)
      : sizes_(e), strides_(source_strides(e)), start_(source_of(args) + run * source.run_bytes) {
    // Rows past the end repeat the last pixel, which saves a check for each copy.
    UNROLL
    for (int i = 0; i < rows; ++i)
      pixels_[i] = Pixel(e, smaller(first_pixel + row(i), e.n * e.out.volume() - 1));
  }

  INLINE void start_copies(Stage& stage, Index step, const InputQuantizer& input) const {
    const int cell = threadIdx.x % cells_per_row;
    UNROLL
    for (int at = 0; at < cell_bytes; at += source.piece) {
      UIndex at_depth = step * stage_depth + cell * cell_bytes + at;
      const bool is_term = depth % stage_depth == 0 || at_depth < depth;
      const Index channel = take(at_depth, source.run_bytes);
      const Triple<int> tap = unflatten<layer::filter.d, layer::filter.h, layer::filter.w>(at_depth);
      UNROLL
      for (int i = 0; i < rows; ++i) {
        const Dims output = pixels_[i].at;
        const Index z = source_coordinate<0>(sizes_, output.d, tap.d),
                    y = source_coordinate<1>(sizes_, output.h, tap.h),
                    x = source_coordinate<2>(sizes_, output.w, tap.w);
        const bool exists =
            is_term && inside(z, sizes_.in.d) && inside(y, sizes_.in.h) && inside(x, sizes_.in.w);
        Factor* const to = stage.cell(row(i), cell) + at;
        if (has_quantizer<QuantKey::x_zero> && !exists) {
          store_shared(to, input.padding<source.piece>());
        } else {
          copy_async<source.piece>(
              to, start_ + (exists ? strides_.pixel(pixels_[i].item, z, y, x) + channel : 0), exists);
        }
      }
    }
  }

 private:
  static constexpr int rows = tile_rows * cells_per_row / threads;
  static INLINE int row(int i) { return (threadIdx.x + i * threads) / cells_per_row; }

  Sizes sizes_;
  Strides strides_;
  const Factor* start_;
  Pixel pixels_[rows];
};

struct Sums {
  Sum products[row_fragments][column_fragments][4]{};
  int inputs[row_fragments][4]{};  // of each row, for w_zero

  // Over 32 bytes of depth.
  INLINE void add(int row, const u32 (&a)[4], const Vector<u32, 4> (&weights)[column_fragments], int half) {
    UNROLL
    for (int column = 0; column < column_fragments; ++column)
      mma_of_bytes<Factor, Weight>(products[row][column], a, weights[column].words + 2 * half);
    if constexpr (has_quantizer<QuantKey::w_zero>) {
      const u32 ones[]{0x01010101, 0x01010101};
      mma_of_bytes<Factor, Weight>(inputs[row], a, ones);
    }
  }

  INLINE void add(Stage& stage, int first_row, int warp_across) {
    const int lane = lane_index();
    const u32* const own = reinterpret_cast<const u32*>(stage.weights.data()) + 4 * lane;
    Vector<u32, 4> weights[column_fragments];
    UNROLL
    for (int i = 0; i < column_fragments; ++i)
      weights[i] = load_shared<4>(own + (warp_across * column_fragments + i) * 4 * warp_size);
    UNROLL
    for (int i = 0; i < 2 * row_fragments; ++i) {
      const int half = i / row_fragments, row = i % row_fragments;
      u32 a[4];
      load_matrices<4>(a, stage.cell(first_row + 16 * row + lane % 16, 2 * half + lane / 16));
      add(row, a, weights, half);
    }
  }
};

// `first_pixel` and `first_column` are the warp's.
INLINE void store_sums(const KernelArgs& args, const Extents& e, const Sums& sums, Index first_pixel,
                       Index run, Index first_column) {
  const OutStrides strides = output_strides(e);
  const int x_zero = InputQuantizer(args).zero;
  UNROLL
  for (int first = 0; first < columns_per_thread; first += store_width) {
    const Index column = first_column + lane_index() % 4 * columns_per_thread + first;
    if (run_columns % tile_columns != 0 && column >= run_columns) continue;
    const Index channel = run * run_columns + column;
    const QuantizedEpilogue<store_width> epilogue(args, channel);
    const auto w_zeros = quantizers<QuantKey::w_zero, store_width>(args, channel);
    const auto weight_sums = load_global<store_width>(
        packed_weights_of<u32>(args) + weight_bytes / 4 + channel, has_quantizer<QuantKey::x_zero>);
    UNROLL
    for (int r = 0; r < 2 * row_fragments; ++r) {
      const Pixel pixel(e, first_pixel + 8 * r + lane_index() / 4);
      if (pixel.item >= e.n) continue;
      Sum own[store_width];
      UNROLL
      for (int i = 0; i < store_width; ++i) {
        own[i] = sums.products[r / 2][(first + i) / 2][r % 2 * 2 + (first + i) % 2];
        if constexpr (sums_integers) {
          own[i] = without_zero_points(own[i], sums.inputs[r / 2][r % 2 * 2], weight_sums.words[i],
                                       steps * stage_depth, x_zero, w_zeros[i]);
        }
      }
      epilogue.store(args,
                     strides.pixel(pixel.item, pixel.at.d, pixel.at.h, pixel.at.w) +
                         offset_of_channel<layer::k_per_group>(strides, channel),
                     own);
    }
  }
}

KERNEL(quantized_mma, threads, 1) {
  const Extents e = extents_of(args);
  UIndex block = blockIdx.x;
  const Index column_tile = take(block, column_tiles), run = take(block, source_runs);
  const Index first_pixel = block * tile_rows;
  const int warp = warp_index(), warp_across = warp % config::warps_across;
  const int first_row = warp / config::warps_across * config::warp_rows;
  const Gatherer gatherer(args, e, first_pixel, run);
  const Weight* const weights =
      packed_weights_of<Weight>(args) + i64{run * column_tiles + column_tile} * steps * weight_stage_bytes;
  Stage* const stages = shared_memory<Stage>();
  wait_for_earlier_kernels();

  const InputQuantizer input(args);
  const auto start_copies = [&](Index step) {
    if (step < steps) {
      Stage& stage = stages[step % config::stages];
      gatherer.start_copies(stage, step, input);
      copy_range_async<threads, weight_stage_bytes>(stage.weights.data(),
                                                    weights + i64{step} * weight_stage_bytes);
    }
    commit_copies();
  };
  UNROLL
  for (int step = 0; step < config::stages - 1; ++step) start_copies(step);
  Sums sums;
  NO_UNROLL
  for (Index step = 0; step < steps; ++step) {
    wait_copies<config::stages - 2>();
    __syncthreads();  // this stage has landed, and the one before it is free
    start_copies(step + config::stages - 1);
    sums.add(stages[step % config::stages], first_row, warp_across);
  }
  store_sums(args, e, sums, first_pixel + first_row, run,
             column_tile * tile_columns + warp_across * config::warp_columns);
}
