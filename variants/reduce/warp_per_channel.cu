// reduce.warp_per_channel: the lanes of a warp share the terms of one channel's outputs.
// Warp:  one channel of `columns` adjacent outputs, whose terms the remaining lanes divide among them. Each
//        column starts at another term, so that adjacent lanes read adjacent taps of one pixel.
// Block: `channels` adjacent channels, with `warps` warps on each. Those join their sums in shared memory.
// Should win on wide filters with few outputs, where a thread per output leaves most of the card idle.
// Should lose on small filters, where shuffles and index arithmetic outweigh the loads.
#include "device/kernel/warp.cuh"
#include "variants/common/epilogue.cuh"
#include "variants/common/input.cuh"
#include "variants/reduce/tile.cuh"

constexpr int threads = config::channels * config::warps * warp_size;
constexpr WarpGeometry geometry = FROM_HOST(WarpGeometry);
constexpr int row_parts = geometry.row_parts, column_parts = geometry.column_parts;
constexpr int unroll_columns = smaller(geometry.steps, 32),
              unroll_rows = smaller(geometry.passes, 64 / unroll_columns);

// The term to start from, so that all columns read the same few pixels in each step.
INLINE int first_term(const Terms<Width>& terms) {
  constexpr int step = layer::transposed ? -Width::input_step : Width::input_step;
  const int turn = floor_mod(floor_div(terms.first_input, step), Width::terms);
  return layer::transposed ? turn : Width::terms - 1 - turn;
}

INLINE float sum_part(const KernelArgs& args, const Extents& e, Index item, Dims at, Index channel,
                      int row_part, int column_part) {
  const Terms<Depth> slices(at.d);
  const Terms<Height> rows(at.h);
  const Terms<Width> columns(at.w);
  const InStrides in = input_strides(e);
  const int start = first_term(columns) + column_part;

  float sum = 0;
  UNROLL_BY(unroll_rows)
  for (int pass = 0; pass < geometry.passes; ++pass) {
    const u32 filter_row = pass * row_parts + row_part;
    const int slice = filter_row / Height::terms, row = filter_row % Height::terms;
    const bool row_exists = slices.exists(slice, e.in.d) && rows.exists(row, e.in.h);
    const InOffset row_start = in.pixel(item, slices.input(slice), rows.input(row), 0) +
                               channel * in.channel + tap_offset(slices.tap(slice), rows.tap(row), 0);
    UNROLL_BY(unroll_columns)
    for (int step = 0; step < Width::terms; step += column_parts) {
      const int term = start + step < Width::terms ? start + step : start + step - Width::terms;
      const bool exists = row_exists && step + column_part < Width::terms && columns.exists(term, e.in.w);
      sum += load_input<1>(args, row_start + columns.input(term) * in.w + columns.tap(term), exists)[0];
    }
  }
  return sum;
}

// The sum over all threads of an output. It is complete in the first of them.
INLINE float join_parts(float sum) {
  UNROLL
  for (int distance = warp_size / 2; distance >= config::columns; distance /= 2)
    sum += shuffle_xor(sum, distance);
  if constexpr (config::warps > 1) {
    float* const own = shared_memory<float>() + threadIdx.x;
    *own = sum;
    __syncthreads();
    if (threadIdx.x % (config::warps * warp_size) < config::columns) {
      UNROLL
      for (int warp = 1; warp < config::warps; ++warp) sum += own[warp * warp_size];
    }
  }
  return sum;
}

KERNEL(reduce_warp_per_channel, threads, 1) {
  const Extents e = extents_of(args);
  UIndex block = blockIdx.x, thread = threadIdx.x;
  const int column = take(thread, config::columns);
  const int row_part = take(thread, row_parts), column_part = take(thread, column_parts);
  const Index channel =
      take(block, ceil_div(layer::k, config::channels)) * config::channels + take(thread, config::channels);
  const Index x = take(block, ceil_div(e.out.w, config::columns)) * config::columns + column;
  const Index y = take(block, e.out.h), z = take(block, e.out.d), item = block;
  const bool active = channel < layer::k && x < e.out.w;

  wait_for_earlier_kernels();
  const Epilogue<1> epilogue(args, channel);
  // The epilogue's loads would sink among the additions, and so start only once the input has come.
  float part = 0;
  without_loads_crossing([&] {
    if (active) part = sum_part(args, e, item, {z, y, x}, channel, row_part, column_part);
  });
  const float sum = join_parts(part);
  if (active && row_part == 0 && column_part == 0) {
    const OutStrides out = output_strides(e);
    store_outputs<1>(args, out.pixel(item, z, y, x) + channel * out.channel, &sum, epilogue);
  }
}
