// quantized.depthwise: a depthwise conv of 8-bit values.
// Thread: two or four channels of a small tile of outputs, with the input's rows passing through its
// registers. A word of the input holds four channels, but dp4a adds up the products of a word. So the words
// of four pixels are transposed, once for all the outputs of the tile that read them. e4m3 has no such
// instruction, and takes FMA. Should win on 3x3 filters, strides and dilations.
#include "variants/common/weights.cuh"
#include "variants/depthwise/common/place.cuh"
#include "variants/quantized/source.cuh"

using convtune::quantized::Stores;
using convtune::quantized::tile_threads;
using convtune::quantized::WordTile;

constexpr WordTile tile = FROM_HOST(WordTile);
constexpr int channels = config::channels, store_width = FROM_HOST(Stores).width;
constexpr Index channel_runs = ceil_div(layer::c, channels);
constexpr int tap_words = ceil_div(width.filter, 4), row_words = tile.shifts * tap_words;
// A tile of one plane passes over the filter's planes in a loop, and holds only one's weights.
constexpr int passes = depth.outputs == 1 ? depth.filter : 1, filter_planes = depth.filter / passes;
constexpr int input_planes = depth.inputs() - passes + 1;
constexpr u32 ones = 0x01010101;

using Pixel = Vector<Factor, channels>;
using Row = Pixel[width.inputs()];
// A word for each channel, of four adjacent taps.
using Taps = Vector<u32, channels>;
using FilterRow = Taps[row_words];

// Whether its products may be left out. With x_zero, the padding is not 0.
template <const AxisTile& axis>
INLINE constexpr bool is_void(int input) {
  return !has_quantizer<QuantKey::x_zero> && axis.never_inside(input);
}

// Four adjacent pixels of one channel. The bytes from `end` on are arbitrary, and meet zeros.
INLINE u32 transposed(const Row& row, int first, int end, int channel) {
  const auto at = [&](int i) { return row[smaller(first + i, end - 1)].words[0]; };
  if (first + 3 < end) return same_byte_of(at(0), at(1), at(2), at(3), channel);
  return __byte_perm(__byte_perm(at(0), at(1), channel < 2 ? 0x5140 : 0x7362), at(2),
                     (4 + channel) << 8 | (channel % 2 == 0 ? 0x10 : 0x32));
}

// Of one row of the tile.
struct RowSums {
  Sum products[width.outputs][channels]{};
  int inputs[width.outputs][channels]{};  // for w_zero

  INLINE void add(const Row& row, const FilterRow& filter) {
    UNROLL
    for (int i = 0; i < width.outputs * tap_words * channels; ++i) {
      const int channel = i % channels, word = i / channels % tap_words, column = i / channels / tap_words;
      const int start = width.input(column, 0), shift = start % tile.shifts, first = start - shift + 4 * word;
      const u32 weights = filter[shift * tap_words + word].words[channel];
      Sum& sum = products[column][channel];
      if constexpr (sums_integers) {
        const int end = width.outputs > 1 ? width.inputs() : width.filter;
        const u32 pixels = transposed(row, first, end, channel);
        sum = dot_bytes<Factor, Weight>(pixels, weights, sum);
        if constexpr (has_quantizer<QuantKey::w_zero>) {
          const u32 up_to_end = ones >> 8 * larger(first + 4 - start - width.filter, 0);
          inputs[column][channel] = dot_bytes<Factor, U8>(
              pixels, word == 0 ? up_to_end & ones << 8 * shift : up_to_end, inputs[column][channel]);
        }
      } else {
        UNROLL
        for (int tap = 0; tap < 4; ++tap) {
          if (4 * word + tap < width.filter)
            sum = fmaf(row[first + tap][channel], unpack_byte<Weight>(weights, tap), sum);
        }
      }
    }
  }
};

// One of a tile's inputs along an axis, after the padding's mode.
struct Position {
  Index distance;  // from the first
  bool exists;

  template <const AxisTile& axis>
  INLINE Position(const AxisPlace<axis>& at, int input, bool is_constant = true) {
    const Index source = padded(at.first_input + input * axis.input_step, at.in_extent);
    const bool pads_zeros = layer::pad_mode == convtune::PadMode::zeros;
    distance = pads_zeros ? input * axis.input_step : source - at.first_input;
    exists = pads_zeros && is_constant ? at.has_input(input) : inside(source, at.in_extent);
  }
};

class Tile {
 public:
  INLINE Tile(const KernelArgs& args, const Place& at)
      : at_(at),
        input_(kept(source_of(args) + at.input)),
        weights_(packed_weights_of<u32>(args) + at.channel),
        outputs_(advanced(args, 0, at.output)),
        input_quantizer_(args) {
    UNROLL
    for (int part = 0; part < parts; ++part) {
      const Index channel = parts == 1 && layer::k % channels == 0
                                ? at.channel
                                : smaller(at.channel + part * store_width, layer::k - store_width);
      epilogues_[part] = QuantizedEpilogue<store_width>(args, channel);
      w_zeros_[part] = quantizers<QuantKey::w_zero, store_width>(args, channel);
    }
  }

  INLINE void run() {
    NO_UNROLL
    for (int pass = 0; pass < passes; ++pass) slide(pass);
    UNROLL
    for (int row = 0; row < height.outputs && passes > 1; ++row) finish_row(row);
  }

 private:
  static constexpr int parts = channels / store_width;

  INLINE void slide(int pass) {
    Row rows[height.inputs()][input_planes];
    UNROLL
    for (int row = 0; row < tile.ahead; ++row) load(rows[row], pass, row);
    FilterRow filter[filter_planes][height.filter];
    load_filter(filter, pass);
    without_loads_crossing([] {});
    UNROLL
    for (int row = 0; row < height.inputs(); ++row) {
      if (row + tile.ahead < height.inputs()) load(rows[row + tile.ahead], pass, row + tile.ahead);
      unrolled<input_planes * filter_planes>([&]<int i>() {
        constexpr int plane = i / filter_planes, tap_d = i % filter_planes;
        constexpr int output_plane = depth.output(plane, tap_d);
        if constexpr (output_plane >= 0 && (passes > 1 || !is_void<depth>(plane))) {
          UNROLL
          for (int tap = 0; tap < height.filter; ++tap) {
            if (const int output = height.output(row, tap); output >= 0 && !is_void<height>(row))
              sums_[output_plane][output].add(rows[row][plane], filter[tap_d][tap]);
          }
        }
      });
      if (const int complete = height.output(row, height.filter - 1); complete >= 0 && passes == 1)
        finish_row(complete);
    }
  }

  INLINE void load(Row (&planes)[input_planes], int pass, int row) const {
    const Position y(at_.h, row);
    UNROLL
    for (int i = 0; i < input_planes * width.inputs(); ++i) {
      const int plane = i / width.inputs(), column = i % width.inputs();
      const Position z(at_.d, pass + plane, passes == 1), x(at_.w, column);
      const bool exists = z.exists & y.exists & x.exists;
      Pixel& pixel = planes[plane][column];
      pixel = input_quantizer_.padding<channels>();
      if (exists)
        pixel = load_global<channels>(input_ + at_.from.pixel(0, z.distance, y.distance, x.distance));
    }
  }

  INLINE void load_filter(FilterRow (&filter)[filter_planes][height.filter], int pass) {
    constexpr int words = filter_planes * height.filter * row_words;
    UNROLL
    for (int i = 0; i < words; ++i) {
      const int word = i % row_words, row = i / row_words;
      Taps& taps = filter[row / height.filter][row % height.filter][word];
      taps = load_global<channels>(weights_ + (pass * words + i) * channel_runs * channels);
      if constexpr (has_quantizer<QuantKey::x_zero>) {
        UNROLL
        for (int channel = 0; channel < channels && word < tap_words; ++channel)
          weight_sums_[channel] = dot_bytes<U8, Weight>(ones, taps.words[channel], weight_sums_[channel]);
      }
    }
  }

  INLINE void finish_row(int row) const {
    UNROLL
    for (int i = 0; i < depth.outputs * width.outputs * parts; ++i) {
      const int part = i % parts, column = i / parts % width.outputs, plane = i / parts / width.outputs;
      const RowSums& sums = sums_[plane][row];
      Sum own[store_width];
      UNROLL
      for (int j = 0; j < store_width; ++j) {
        const int channel = part * store_width + j;
        own[j] = sums.products[column][channel];
        if constexpr (sums_integers) {
          own[j] = without_zero_points(own[j], sums.inputs[column][channel], weight_sums_[channel],
                                       layer::taps, input_quantizer_.zero, w_zeros_[part][j]);
        }
      }
      const bool has_channel = layer::k % channels == 0 || at_.channel + part * store_width < layer::k;
      epilogues_[part].store(
          outputs_, at_.output_offset(plane, row, column) + part * store_width * at_.to.channel, own,
          has_channel & at_.d.has_output(plane) & at_.h.has_output(row) & at_.w.has_output(column));
    }
  }

  const Place at_;
  const Factor* const input_;
  const u32* const weights_;
  const KernelArgs outputs_;
  const InputQuantizer input_quantizer_;
  QuantizedEpilogue<store_width> epilogues_[parts];
  Vector<float, store_width> w_zeros_[parts];
  RowSums sums_[depth.outputs][height.outputs];
  int weight_sums_[channels]{};  // for x_zero
};

KERNEL(quantized_depthwise, tile_threads, tile.blocks_per_sm) {
  Tensors tensors(args);
  tensors.from = source_strides(extents_of(args));
  tensors = tensors.with_batch_as_rows();
  UIndex job = UIndex{blockIdx.x} * tile_threads + threadIdx.x;
  const Index channel = take(job, channel_runs) * channels;
  const Dims number = take_tile(job, tensors.size);
  const Place at(tensors, job, channel, number);
  wait_for_earlier_kernels();
  if (static_cast<Index>(job) < tensors.size.n) Tile(args, at).run();
}

// [plane, row, shift, word of taps, channel, tap in the word]
PACKING_KERNEL(quantized_depthwise_pack) {
  constexpr Index packed_channels = channel_runs * channels;
  pack_weights<Weight>(args, depth.filter * height.filter * row_words * packed_channels * 4, [&](UIndex i) {
    const int tap = take(i, 4);
    const Index channel = take(i, packed_channels);
    const int word = take(i, tap_words), shift = take(i, tile.shifts), row = take(i, height.filter);
    return source_weight(args, channel, 0, i, row, 4 * word + tap - shift);
  });
}
