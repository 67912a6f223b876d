// quantized.depthwise: a depthwise conv of 8-bit values.
// Thread: four channels of a small tile of outputs, with the input's rows passing through its registers.
// A word of the input holds four channels, but dp4a adds up the products of a word. So the words of four taps
// are transposed, once for all the rows of the tile that read them. e4m3 has no such instruction, and takes
// FMA.
#include "variants/common/weights.cuh"
#include "variants/quantized/source.cuh"

using convtune::quantized::Stores;

constexpr int rows = config::rows, columns = config::columns, store_width = FROM_HOST(Stores).width;
constexpr int filter_h = layer::filter.h, filter_w = layer::filter.w;
constexpr int stride_h = layer::stride.h, stride_w = layer::stride.w;
constexpr int dilation_h = layer::dilation.h, dilation_w = layer::dilation.w;
constexpr int input_rows = (rows - 1) * stride_h + (filter_h - 1) * dilation_h + 1;
constexpr int input_columns = (columns - 1) * stride_w + (filter_w - 1) * dilation_w + 1;
constexpr Index channel_words = ceil_div(layer::c, 4);
constexpr int tap_words = ceil_div(filter_w, 4);
constexpr u32 ones = 0x01010101;

// A word for each of four channels, of up to four taps of a row.
using Taps = Vector<u32, 4>;

// The bytes beyond the filter's row are arbitrary, and meet zeros.
INLINE Taps transposed(const u32* pixels, int first_tap) {
  const auto at = [&](int i) { return pixels[smaller(first_tap + i, filter_w - 1) * dilation_w]; };
  Taps taps;
  UNROLL
  for (int channel = 0; channel < 4; ++channel) {
    const u32 interleave = channel < 2 ? 0x5140 : 0x7362, pair = channel % 2 == 0 ? 0x10 : 0x32;
    const u32 first_two = __byte_perm(at(0), at(1), interleave);
    taps.words[channel] =
        first_tap + 3 < filter_w
            ? __byte_perm(first_two, __byte_perm(at(2), at(3), interleave), (pair + 0x44) << 8 | pair)
            : __byte_perm(first_two, at(2), (4 + channel) << 8 | pair);
  }
  return taps;
}

// The filter's row by which that row of the tile reads that one of its input; negative if there is none.
INLINE constexpr int tap_between(int row, int input_row) {
  const int distance = input_row - row * stride_h;
  return distance >= 0 && distance % dilation_h == 0 && distance / dilation_h < filter_h
             ? distance / dilation_h
             : -1;
}

struct Sums {
  Sum products[rows][columns][4]{};
  int inputs[rows][columns][4]{};  // for w_zero
  int weights[4]{};                // for x_zero

  // `pixels` start at the first that this column of the tile reads.
  INLINE void add(int row, int column, const u32* pixels, const Taps (&filter_row)[tap_words]) {
    UNROLL
    for (int i = 0; i < 4 * tap_words; ++i) {
      const int word = i / 4, channel = i % 4, taps = smaller(filter_w - 4 * word, 4);
      const u32 of_weights = filter_row[word].words[channel];
      Sum& sum = products[row][column][channel];
      if constexpr (sums_integers) {
        const u32 of_input = transposed(pixels, 4 * word).words[channel];
        sum = dot_bytes<Factor, Weight>(of_input, of_weights, sum);
        int& input_sum = inputs[row][column][channel];
        if constexpr (has_quantizer<QuantKey::w_zero>)
          input_sum = dot_bytes<Factor, U8>(of_input, ones >> 8 * (4 - taps), input_sum);
        if (has_quantizer<QuantKey::x_zero> && row == 0 && column == 0)
          weights[channel] = dot_bytes<U8, Weight>(ones, of_weights, weights[channel]);
      } else {
        UNROLL
        for (int tap = 0; tap < 4; ++tap) {
          if (tap >= taps) continue;
          sum = fmaf(unpack_byte<Factor>(pixels[(4 * word + tap) * dilation_w], channel),
                     unpack_byte<Weight>(of_weights, tap), sum);
        }
      }
    }
  }
};

struct Place {
  Index word, x, y, z, item;

  INLINE explicit Place(const Sizes& sizes) {
    UIndex job = UIndex{blockIdx.x} * config::threads + threadIdx.x;
    word = take(job, channel_words);
    x = take(job, ceil_div(sizes.out.w, columns)) * columns;
    y = take(job, ceil_div(sizes.out.h, rows)) * rows;
    z = take(job, sizes.out.d);
    item = job;
  }
};

INLINE void add_plane(const KernelArgs& args, const Extents& e, const Place& at, int plane, u32 padding,
                      Sums& sums) {
  Taps filter[filter_h][tap_words];
  UNROLL
  for (int i = 0; i < filter_h * tap_words; ++i) {
    filter[i / tap_words][i % tap_words] = load_global<4>(
        packed_weights_of<u32>(args) + ((plane * filter_h * tap_words + i) * channel_words + at.word) * 4);
  }
  const Strides strides = source_strides(e);
  const Index z = padded(at.z * layer::stride.d - layer::pad.d + plane * layer::dilation.d, e.in.d);
  const Index first_x = at.x * stride_w - layer::pad.w;
  UNROLL
  for (int input_row = 0; input_row < input_rows; ++input_row) {
    const Index y = padded(at.y * stride_h - layer::pad.h + input_row, e.in.h);
    const bool has_row = inside(z, e.in.d) & inside(y, e.in.h);
    // With zeros for padding, each load is then a constant offset from it.
    const Factor* const first = kept(source_of(args) + (strides.pixel(at.item, z, y, first_x) + 4 * at.word));
    u32 pixels[input_columns];
    UNROLL
    for (int i = 0; i < input_columns; ++i) {
      const Index x = padded(first_x + i, e.in.w);
      pixels[i] = padding;
      if (has_row & inside(x, e.in.w)) pixels[i] = load_global<4>(first + (x - first_x) * strides.w).words[0];
    }
    UNROLL
    for (int i = 0; i < rows * columns; ++i) {
      const int row = i % rows, column = i / rows, tap = tap_between(row, input_row);
      if (tap >= 0) sums.add(row, column, pixels + column * stride_w, filter[tap]);
    }
  }
}

KERNEL(quantized_depthwise, config::threads, 1) {
  const Extents e = extents_of(args);
  const Place at(e);
  wait_for_earlier_kernels();
  if (at.item >= e.n) return;

  const InputQuantizer input(args);
  // Its constants arrive during the products, and not after them.
  const QuantizedEpilogue<store_width> first_epilogue(args, 4 * at.word);
  Sums sums;
  NO_UNROLL
  for (int plane = 0; plane < layer::filter.d; ++plane)
    add_plane(args, e, at, plane, input.padding<4>().words[0], sums);

  const OutStrides strides = output_strides(e);
  UNROLL
  for (int first = 0; first < 4; first += store_width) {
    const Index channel = 4 * at.word + first;
    if (layer::k % 4 != 0 && channel >= layer::k) continue;
    const auto epilogue = first == 0 ? first_epilogue : QuantizedEpilogue<store_width>(args, channel);
    const auto w_zeros = quantizers<QuantKey::w_zero, store_width>(args, channel);
    UNROLL
    for (int i = 0; i < rows * columns; ++i) {
      const int row = i / columns, column = i % columns;
      if (at.y + row >= e.out.h || at.x + column >= e.out.w) continue;
      Sum own[store_width];
      UNROLL
      for (int j = 0; j < store_width; ++j) {
        own[j] = sums.products[row][column][first + j];
        if constexpr (sums_integers) {
          own[j] = without_zero_points(own[j], sums.inputs[row][column][first + j], sums.weights[first + j],
                                       layer::taps, input.zero, w_zeros[j]);
        }
      }
      epilogue.store(args, strides.pixel(at.item, at.z, at.y + row, at.x + column) + channel * strides.group,
                     own);
    }
  }
}

// [plane, row, word of taps, channel, tap in the word]
PACKING_KERNEL(quantized_depthwise_pack) {
  pack_weights<Weight>(args, layer::filter.d * filter_h * tap_words * channel_words * 16, [&](UIndex i) {
    const int tap = take(i, 4);
    const Index channel = take(i, 4 * channel_words);
    const int word = take(i, tap_words), row = take(i, filter_h);
    return source_weight(args, channel, 0, i, row, 4 * word + tap);
  });
}
