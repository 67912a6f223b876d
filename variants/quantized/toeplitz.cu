// quantized.toeplitz: a depthwise conv of 8-bit integers in nchw, on tensor cores.
// Warp: 16 tiles of one channel. A tile is a strip of 16 outputs in a few rows, and a row of the product.
// A row of the filter is two banded matrices, which give each lane of a quad four adjacent outputs. The input
// is a product's operand as it lies in memory, so nothing passes through shared memory.
#include "device/kernel/tensor_core.cuh"
#include "device/kernel/warp.cuh"
#include "variants/common/quantized.cuh"
#include "variants/common/weights.cuh"
#include "variants/depthwise/common/tensors.cuh"
#include "variants/quantized/geometry.cuh"

using namespace convtune::quantized;

constexpr Bands bands = FROM_HOST(Bands);
constexpr int rows = config::rows, filter_h = layer::filter.h, steps = ceil_div(bands.window, 32);
constexpr int input_rows = (rows - 1) * layer::stride.h + (filter_h - 1) * layer::dilation.h + 1;

struct Tile {
  Index x, y, z, item;

  INLINE Tile(const Sizes& sizes, UIndex number) {
    x = take(number, ceil_div(sizes.out.w, strip_outputs)) * strip_outputs;
    y = take(number, ceil_div(sizes.out.h, rows)) * rows;
    z = take(number, sizes.out.d);
    item = number;
  }
};

// What a lane reads of one plane for one tile.
class Window {
 public:
  INLINE Window(const KernelArgs& args, const Sizes& sizes, const Strides& strides, const Tile& tile,
                Index channel, int plane)
      : sizes_(sizes),
        row_stride_(strides.h),
        x_(tile.x * layer::stride.w - layer::pad.w - bands.shift + lane_index() % 4 * 4),
        y_(tile.y * layer::stride.h - layer::pad.h) {
    const Index z = tile.z * layer::stride.d - layer::pad.d + plane * layer::dilation.d;
    exists_ = inside(z, sizes.in.d) & (tile.item < sizes.n);
    first_ = kept(input_of(args) + (strides.pixel(tile.item, z, y_, x_) + channel * strides.channel));
  }

  INLINE u32 word(int row, int first_byte, u32 padding) const {
    constexpr int width = bands.load_width;
    if (first_byte >= bands.window) return padding;
    u32 word = 0;
    UNROLL
    for (int at = 0; at < 4; at += width) {
      u32 piece = padding >> 8 * (4 - width);
      if (exists_ & inside(y_ + row, sizes_.in.h) & inside(x_ + first_byte + at, sizes_.in.w))
        piece = load_global<width>(first_ + row * row_stride_ + first_byte + at).words[0];
      word |= piece << 8 * at;
    }
    return word;
  }

 private:
  const Sizes sizes_;
  const Index row_stride_, x_, y_;
  bool exists_;
  const In* first_;
};

struct Sums {
  int products[rows][2][4]{};  // by band
  int of_padding[4]{};         // x_zero times the sum of the weights

  INLINE void add_plane(const Window& upper, const Window& lower, const u32* weights, u32 padding) {
    u32 inputs[input_rows][steps][4];
    UNROLL
    for (int i = 0; i < input_rows * steps * 4; ++i) {
      const int row = i / 4 / steps, step = i / 4 % steps, word = i % 4;
      inputs[row][step][word] =
          (word % 2 == 0 ? upper : lower).word(row, 32 * step + 16 * (word / 2), padding);
    }
    UNROLL
    for (int i = 0; i < filter_h * steps * 2; ++i) {
      const int tap = i / 2 / steps, step = i / 2 % steps, band = i % 2;
      const u32* const own = weights + tap * bands.row_words + 32 * step - 2 * band * layer::stride.w;
      const u32 matrix[]{load_global<1>(own).words[0],
                         32 * step + 16 < bands.window ? load_global<1>(own + 16).words[0] : 0};
      UNROLL
      for (int row = 0; row < rows; ++row)
        mma_of_bytes<In, Weight>(products[row][band],
                                 inputs[row * layer::stride.h + tap * layer::dilation.h][step], matrix);
      const u32 zeros[]{padding, padding, padding, padding};
      if (has_quantizer<QuantKey::x_zero> && band == 0) mma_of_bytes<In, Weight>(of_padding, zeros, matrix);
    }
  }
};

KERNEL(quantized_toeplitz, config::threads, bands.blocks_per_sm) {
  const auto [sizes, from, to] = Tensors(args).with_batch_as_rows();
  const Index tiles =
      sizes.n * sizes.out.d * ceil_div(sizes.out.h, rows) * ceil_div(sizes.out.w, strip_outputs);
  UIndex job = UIndex{blockIdx.x} * (config::threads / warp_size) + warp_index();
  const int quad = lane_index() / 4, in_quad = lane_index() % 4;
  const Index first_tile = take(job, ceil_div(tiles, warp_tiles)) * warp_tiles + quad, channel = job;
  const Tile own[]{Tile(sizes, first_tile), Tile(sizes, first_tile + 8)};
  wait_for_earlier_kernels();
  if (channel >= layer::k) return;

  const QuantizedEpilogue<1> epilogue(args, channel);
  const u32 padding = InputQuantizer(args).padding<4>().words[0];
  const int first_output = quad / 2 * 4 + quad % 2;  // of the first band's column that this lane holds
  const u32* const weights = packed_weights_of<u32>(args) +
                             channel * layer::filter.d * filter_h * bands.row_words +
                             (strip_outputs - 1 - first_output) * layer::stride.w + 4 * in_quad;
  Sums sums;
  NO_UNROLL
  for (int plane = 0; plane < layer::filter.d; ++plane) {
    sums.add_plane(Window(args, sizes, from, own[0], channel, plane),
                   Window(args, sizes, from, own[1], channel, plane),
                   weights + plane * filter_h * bands.row_words, padding);
  }

  UNROLL
  for (int i = 0; i < 2 * rows * 4; i += bands.store_width) {
    const int first = i % 4, row = i / 4 % rows, half = i / 4 / rows;
    const Tile& tile = own[half];
    const Index x = tile.x + 4 * in_quad + first;
    int values[bands.store_width];
    UNROLL
    for (int j = 0; j < bands.store_width; ++j)
      values[j] = sums.products[row][(first + j) / 2][2 * half + (first + j) % 2] - sums.of_padding[0];
    epilogue.store<bands.store_width>(
        args, to.pixel(tile.item, tile.z, tile.y + row, x) + channel * to.channel, values,
        (tile.item < sizes.n) & (tile.y + row < sizes.out.h) & (x < sizes.out.w));
  }
}

// [channel, plane, row, first byte of a word, byte in it]. The bytes are the row's, spread by the dilation.
PACKING_KERNEL(quantized_toeplitz_pack) {
  pack_weights<Weight>(
      args, UIndex{layer::k} * layer::filter.d * filter_h * bands.row_words * 4, [&](UIndex i) {
        const int in_word = take(i, 4);
        const int at =
            in_word + take(i, bands.row_words) - (strip_outputs - 1) * layer::stride.w - bands.shift;
        const int row = take(i, filter_h), plane = take(i, layer::filter.d);
        return at % layer::dilation.w == 0 ? source_weight(args, i, 0, plane, row, at / layer::dilation.w)
                                           : 0.0f;
      });
}
