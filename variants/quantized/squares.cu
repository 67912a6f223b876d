// quantized.squares: a depthwise conv of 8-bit integers in nchw, on tensor cores.
// A square is 4 rows by 2 x `half_columns` outputs, and each half of it is a row of the product. A band is
// two columns of a half. Its window is so narrow that a fragment holds up to four input rows, and so a band
// has far fewer zeros than one along a row alone.
// Lane:  one row of a square. Of a fragment it holds 8 adjacent bytes, under each half.
// Warp:  8 squares at a time, and those that lie `rows` down and `planes` deep from them.
// Block: one channel of `planes` x (`tiles` x `rows`) x `columns` outputs of `items` items.
// Should win on rows that are a multiple of 4 bytes, without stride or dilation.
#include "device/kernel/tensor_core.cuh"
#include "device/kernel/warp.cuh"
#include "variants/common/quantized.cuh"
#include "variants/common/transfer.cuh"
#include "variants/common/weights.cuh"
#include "variants/depthwise/common/place.cuh"
#include "variants/quantized/geometry.cuh"

using namespace convtune::quantized;

constexpr Squares squares = FROM_HOST(Squares);
constexpr int half_columns = config::half_columns, bands = half_columns / 2,
              square_columns = 2 * half_columns;
constexpr int squares_across = width.outputs / square_columns, squares_down = config::rows / square_rows;
constexpr int block_squares = config::items * config::tiles * squares_across;
// So a square starts `row_lanes` fragments after the one above it.
constexpr int row_lanes = squares.row_lanes, fragment_rows = 4 / row_lanes;
constexpr int plane_fragments = (squares_down - 1) * row_lanes + squares.fragments;
constexpr int plane_bytes = squares.box_rows * squares.pitch, skew = squares.lead % squares.lane_access;

using Block = PlaceOfMany<config::items, 1>;
using Matrices = Vector<u32, 2 * bands>;

// [channel, plane, fragment, lane, band, byte]
PACKING_KERNEL(quantized_squares_pack) {
  constexpr int channel_bytes = depth.filter * squares.fragments * warp_size * Matrices::bytes;
  pack_weights<Weight>(args, UIndex{layer::k} * channel_bytes, [&](UIndex i) {
    const int byte = take(i, lane_bytes), band = take(i, bands), in_quad = take(i, 4);
    const int column = 2 * band + take(i, 2), row = take(i, square_rows);
    const int fragment = take(i, squares.fragments), plane = take(i, depth.filter);
    return source_weight(args, i, 0, plane, fragment * fragment_rows + in_quad / row_lanes - row,
                         in_quad % row_lanes * lane_bytes + byte - column);
  });
}

INLINE void start_staging(const KernelArgs& args, const Block& block, const InputQuantizer& quantizer) {
  constexpr int piece_bytes = squares.load_width,
                pieces = ceil_div(squares.lead + width.inputs(), piece_bytes);
  const auto place_at = [&](int piece, int box_plane, int row) {
    const auto [unused, item, plane] = unflatten<1, config::items, depth.inputs()>(box_plane);
    const int column = piece * piece_bytes - squares.lead;
    return PiecePlace{box_plane * plane_bytes + row * squares.pitch + piece * piece_bytes,
                      item * block.from.n + block.input_offset(plane, row, column),
                      static_cast<bool>(block.has_item(item) & block.d.is_inside(plane) &
                                        block.h.is_inside(row) & block.w.is_inside(column))};
  };
  const In* const first = input_of(args) + block.input;
  Transfer<squares.threads, config::items * depth.inputs(), height.inputs(), pieces, 24>::for_each(
      [&](const TransferItem& item) {
        const auto at = item.address(place_at);
        In* const to = at.in_shared(shared_memory<In>());
        if (has_quantizer<QuantKey::x_zero> && !at.in_tensor)
          return store_shared(to, quantizer.padding<piece_bytes>());
        copy_async<piece_bytes>(to, first + at.own.global + at.step.global, at.in_tensor);
      });
  commit_copies();
}

// Whether its products may be left out. With x_zero, the padding is not 0.
INLINE constexpr bool is_void(int plane, int fragment) {
  const int row = fragment * fragment_rows;
  const bool has_no_row =
      config::tiles == 1 && height.never_inside(row) && height.never_inside(row + fragment_rows - 1) &&
      (height.first_input(0) + row >= 0) == (height.first_input(0) + row + fragment_rows - 1 >= 0);
  return !has_quantizer<QuantKey::x_zero> && (depth.never_inside(plane) || has_no_row);
}

// The lane's first input lies `skew` bytes after `aligned`.
INLINE void load_fragment(u32 (&fragment)[4], const In* aligned) {
  constexpr int access_words = squares.lane_access / 4;
  u32 words[squares.lane_words];
  UNROLL
  for (int i = 0; i < squares.lane_words; ++i) {
    const auto* const access = reinterpret_cast<const u32*>(aligned) + i / access_words * access_words;
    words[i] = load_shared<access_words>(access).words[i % access_words];
  }
  unrolled<4>([&]<int i>() {
    constexpr int first = skew + i % 2 * half_columns + i / 2 * 4;
    fragment[i] = words[first / 4];
    if constexpr (first % 4 != 0)
      fragment[i] = __byte_perm(words[first / 4], words[first / 4 + 1], 0x3210 + first % 4 * 0x1111);
  });
}

class Multiplier {
 public:
  INLINE Multiplier(const KernelArgs& args, const Block& block, u32 padding)
      : args_(args), block_(block), epilogue_(args, block.channel) {
    constexpr int count = depth.filter * squares.fragments;
    const u32* const own = packed_weights_of<u32>(args) +
                           (i64{block.channel} * count * warp_size + lane_index()) * Matrices::word_count;
    int of_padding[4]{};
    UNROLL
    for (int i = 0; i < count; ++i) {
      Matrices& matrices = matrices_[i / squares.fragments][i % squares.fragments];
      matrices = load_global<Matrices::word_count>(own + i * warp_size * Matrices::word_count);
      const u32 zeros[]{padding, padding, padding, padding};
      if constexpr (has_quantizer<QuantKey::x_zero>)
        mma_of_bytes<In, Weight>(of_padding, zeros, matrices.words);
    }
    start_value_ = -of_padding[0];
  }

  // `wanted` is the number of the lane's square in the block.
  INLINE void run(u32 wanted) const {
    const u32 number = smaller(wanted, block_squares - 1u), in_quad = lane_index() % 4;
    const auto [item, tile, across] = unflatten<config::items, config::tiles, squares_across>(number);
    const int first_row = tile * config::rows, column = across * square_columns;
    const In* const input = shared_memory<In>() + item * depth.inputs() * plane_bytes +
                            (first_row + in_quad / row_lanes) * squares.pitch + squares.lead - skew + column +
                            in_quad % row_lanes * lane_bytes;
    const int row = first_row + in_quad;
    const Outputs outputs{
        advanced(args_, 0, block_.output + item * block_.to.n + block_.output_offset(0, row, column)), row,
        column, static_cast<bool>((wanted == number) & block_.has_item(item))};

    Sums sums[depth.outputs][squares_down];
    UNROLL
    for (int i = 0; i < depth.outputs * squares_down; ++i) {
      UNROLL
      for (int j = 0; j < 4 * bands; ++j)
        sums[i / squares_down][i % squares_down][j / 4][j % 4] = start_value_;
    }
    UNROLL
    for (int step = 0; step < depth.inputs() * plane_fragments; ++step) {
      const int plane = step / plane_fragments, number = step % plane_fragments;
      u32 fragment[4];
      load_fragment(fragment, input + plane * plane_bytes + number * fragment_rows * squares.pitch);
      if (!is_void(plane, number)) multiply(sums, fragment, plane, number);
      const int last_plane = plane - depth.filter + 1, first = number - squares.fragments + 1;
      if (last_plane >= 0 && first >= 0 && first % row_lanes == 0)
        finish(outputs, sums[last_plane][first / row_lanes], last_plane, first / row_lanes * square_rows);
    }
  }

 private:
  using Sums = int[bands][4];

  // The first of a lane.
  struct Outputs {
    KernelArgs args;
    int row, column;
    bool exist;
  };

  INLINE void multiply(Sums (&sums)[depth.outputs][squares_down], const u32 (&fragment)[4], int plane,
                       int number) const {
    constexpr int most_squares = ceil_div(squares.fragments, row_lanes);
    UNROLL
    for (int i = depth.filter * most_squares - 1; i >= 0; --i) {
      const int tap = i / most_squares, down = number / row_lanes - i % most_squares;
      const int own = number - down * row_lanes;
      if (!inside(plane - tap, depth.outputs) || !inside(down, squares_down) || own >= squares.fragments)
        continue;
      UNROLL
      for (int band = 0; band < bands; ++band)
        mma_of_bytes<In, Weight>(sums[plane - tap][down][band], fragment,
                                 matrices_[tap][own].words + 2 * band);
    }
  }

  INLINE void finish(const Outputs& at, const Sums& sums, int plane, int row) const {
    constexpr int count = squares.store_width;
    const bool has_row = at.exist & block_.d.has_output(plane) &
                         (height.always_stored(height.outputs - 1) || block_.h.is_stored(at.row + row));
    UNROLL
    for (int first = 0; first < square_columns; first += count) {
      int values[count];
      UNROLL
      for (int i = first; i < first + count; ++i)
        values[i - first] = sums[i % half_columns / 2][i / half_columns * 2 + i % 2];
      epilogue_.store<count>(
          at.args, block_.output_offset(plane, row, first), values,
          has_row & (width.always_stored(width.outputs - 1) || block_.w.is_stored(at.column + first)));
    }
  }

  const KernelArgs& args_;
  const Block& block_;
  const QuantizedEpilogue<1> epilogue_;
  Matrices matrices_[depth.filter][squares.fragments];
  int start_value_;  // takes x_zero out
};

KERNEL(quantized_squares, squares.threads, squares.blocks_per_sm) {
  const Tensors tensors = Tensors(args).with_batch_as_rows();
  UIndex job = blockIdx.x;
  const Dims number = take_tile(job, tensors.size);
  const Index channel = take(job, layer::k);
  const Block block(tensors, job * config::items, channel, number);
  const int warp = warp_index();
  wait_for_earlier_kernels();

  const InputQuantizer quantizer(args);
  start_staging(args, block, quantizer);
  const Multiplier multiplier(args, block, quantizer.padding<4>().words[0]);
  wait_copies<0>();
  __syncthreads();
  NO_UNROLL
  for (int first = warp * warp_squares; first < block_squares; first += squares.threads / 4)
    multiplier.run(first + lane_index() / 4);
}
