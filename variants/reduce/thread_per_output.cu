// reduce.thread_per_output: each thread sums its own outputs straight from global memory.
// Thread: `rows` x `columns` outputs of one channel. It loads in the input's order and stores last, so that
//         all its loads are in flight together. With `vector` above 1, one load takes that many taps.
// Block:  `block_channels` x `block_columns` x `block_rows` threads, channels first. Neighbours want
//         other taps of the same pixels, so a compact block gets most of each sector from L1.
// Should win on small filters. Should lose when outputs are too few to fill the card, or filters so large
// that a block's pixels outgrow L1.
#include "variants/common/epilogue.cuh"
#include "variants/common/input.cuh"
#include "variants/reduce/tile.cuh"

constexpr ThreadGeometry geometry = FROM_HOST(ThreadGeometry);

// A thread's outputs along one axis.
template <class Axis, Tile tile, int unroll>
struct Strip {
  static constexpr int window = tile.window;
  static constexpr bool whole_window = window > 0;
  Index number, extent;

  static INLINE constexpr int output_of(int input, int tap) { return output_of_tap<Axis>(tile, input, tap); }
  INLINE Index output(int i) const { return tile.first_output(number) + i; }

  // The first input and tap, from which those of the terms are counted.
  INLINE Index first_input() const {
    return whole_window ? tile.first_input(number) : Terms<Axis>(number).first_input;
  }
  INLINE int first_tap() const { return whole_window ? 0 : Terms<Axis>(number).first_tap; }

  // Calls visit(output in the strip, input, tap, whether the term exists).
  template <class Visit>
  INLINE void for_each_term(Visit visit) const {
    if constexpr (whole_window) {
      UNROLL
      for (int i = 0; i < window; ++i) {
        const bool exists = inside(first_input() + i, extent);
        UNROLL
        for (int tap = 0; tap < Axis::filter; ++tap) {
          if (output_of(i, tap) >= 0) visit(output_of(i, tap), i, tap, exists);
        }
      }
    } else {
      const Terms<Axis> terms(number);
      UNROLL_BY(unroll)
      for (int term = 0; term < Axis::terms; ++term)
        visit(0, Index{term} * Axis::input_step, term * Axis::tap_step, terms.exists(term, extent));
    }
  }
};
using Slices = Strip<Depth, Tile{}, geometry.unroll.d>;
using Rows = Strip<Height, geometry.rows, geometry.unroll.h>;
using Columns = Strip<Width, geometry.columns, geometry.unroll.w>;

// Adds one filter row of one input row, which starts at `start`, to a row of sums.
template <int vector>
INLINE void add_row(const KernelArgs& args, const Columns& columns, InOffset start, InOffset pitch,
                    bool row_exists, float* sums) {
  if constexpr (vector == 1) {
    columns.for_each_term([&](int column, Index x, int tap, bool exists) {
      sums[column] += load_input<1>(args, start + x * pitch + tap, row_exists && exists)[0];
    });
  } else {
    UNROLL
    for (int i = 0; i < Columns::window; ++i) {
      const bool exists = row_exists && inside(columns.first_input() + i, columns.extent);
      UNROLL
      for (int tap = 0; tap < Width::filter; tap += vector) {
        const auto taps = load_input<vector>(args, start + i * pitch + tap, exists);
        UNROLL
        for (int v = 0; v < vector; ++v) {
          if (Columns::output_of(i, tap + v) >= 0) sums[Columns::output_of(i, tap + v)] += taps[v];
        }
      }
    }
  }
}

constexpr int threads = config::block_channels * config::block_columns * config::block_rows;

KERNEL(reduce_thread_per_output, threads, 1) {
  const Extents e = extents_of(args);
  UIndex block = blockIdx.x, thread = threadIdx.x;
  const auto place = [&](Index count, int per_block) {
    return take(block, ceil_div(count, per_block)) * per_block + take(thread, per_block);
  };
  const Index channel = place(layer::k, config::block_channels);
  const Columns columns{place(geometry.columns.count<UIndex>(e.out.w), config::block_columns), e.in.w};
  const Rows rows{place(geometry.rows.count<UIndex>(e.out.h), config::block_rows), e.in.h};
  const Slices slices{take(block, e.out.d), e.in.d};
  const Index item = block;
  if (channel >= layer::k || columns.output(0) >= e.out.w || rows.output(0) >= e.out.h) return;

  const InStrides in = input_strides(e);
  const OutStrides out = output_strides(e);
  const KernelArgs own = input_from(
      args, in.pixel(item, slices.first_input(), rows.first_input(), columns.first_input()) +
                channel * in.channel + tap_offset(slices.first_tap(), rows.first_tap(), columns.first_tap()));
  wait_for_earlier_kernels();
  const Epilogue<1> epilogue(args, channel);
  float sums[config::rows][config::columns] = {};
  slices.for_each_term([&](int, Index z, int tap_d, bool slice_exists) {
    rows.for_each_term([&](int row, Index y, int tap_h, bool row_exists) {
      const InOffset start = in.pixel(0, z, y, 0) + tap_offset(tap_d, tap_h, 0);
      add_row<config::vector>(own, columns, start, in.w, slice_exists && row_exists, sums[row]);
    });
  });

  UNROLL
  for (int row = 0; row < config::rows; ++row) {
    UNROLL
    for (int column = 0; column < config::columns; ++column) {
      const Index y = rows.output(row), x = columns.output(column);
      if (inside(y, e.out.h) && inside(x, e.out.w)) {
        store_outputs<1>(args, out.pixel(item, slices.number, y, x) + channel * out.channel,
                         &sums[row][column], epilogue);
      }
    }
  }
}
