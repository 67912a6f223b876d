// chain.sliding: a pointwise stage, and then one with few outputs, such as the end of FSRCNN or SRCNN.
// Warpgroup: 64 adjacent pixels, row after row. It widens a row, and multiplies that at once by all rows of
// the filter, into the sums of the output rows that are still open. The taps of a filter's row are columns of
// that product, so the wide values never leave the registers, and few outputs still fill a product. It then
// adds up each output's columns, which lie in neighbouring pixels.
// Block: warpgroups that share only the weights, so that one multiplies while the others do the rest.
#include "variants/chain/sliding/strip.cuh"

constexpr int threads = config::warpgroups * warpgroup_size;

// A thread has several loads in flight before it stores the first.
INLINE void stage_weights(const KernelArgs& args) {
  constexpr u32 count = design.weight_bytes() / chunk_bytes;
  constexpr u32 batch = smaller(ceil_div(count, threads), 8);
  const u32* const packed = packed_weights_of<u32>(args);
  NO_UNROLL
  for (u32 first = threadIdx.x; first < count; first += batch * threads) {
    Vector<u32, 4> loaded[batch];
    UNROLL
    for (u32 i = 0; i < batch; ++i)
      loaded[i] = load_global<4>(packed + 4 * smaller(first + i * threads, count - 1));
    UNROLL
    for (u32 i = 0; i < batch; ++i) {
      const u32 chunk = first + i * threads;
      store_operand_if(chunk < count, shared_weights() + swizzled<weight_row_bytes>(chunk * chunk_bytes),
                       loaded[i]);
    }
  }
  publish_operands();
  __syncthreads();
}

// `sums` are those of the first pixel of the point's window.
INLINE void store_point(const KernelArgs& args, Index item, Point point, const float* sums) {
  constexpr SlidingChain d = design;
  constexpr int count = d.read_together;
  const Sizes sizes = sizes_of<Second>(args);
  const Strides strides = output_strides<Second>(sizes);
  float totals[d.outputs] = {};
  UNROLL
  for (int first = 0; first < d.w.taps * d.outputs; first += count) {
    const auto parts = load_shared<count>(sums + first / d.outputs * pitch + first);
    UNROLL
    for (int i = 0; i < count; ++i) {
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

KERNEL_OF(chain_sliding, threads, 1, KERNEL_ARGUMENT(KernelArgs) args, KERNEL_ARGUMENT(Operands) operands) {
  constexpr SlidingChain d = design;
  constexpr int round_words = d.round_words(), items = First::spec.n;
  const int warpgroup = warp_index() / (warpgroup_size / warp_size), thread = threadIdx.x % warpgroup_size;
  UIndex number = blockIdx.x * config::warpgroups + warpgroup;
  const int x = take(number, d.strips) * d.strip_points(), y = take(number, d.bands) * config::rows;
  const Index item = smaller(number, items - 1u);
  float* const buffers =
      reinterpret_cast<float*>(shared_weights() + d.buffers_start()) + warpgroup * 2 * round_words;
  if (d.w.first_input(x) < 0 || d.w.first_input(x) + strip_pixels > sizes_of<First>(args).in.w) {
    for (int i = 4 * thread; i < 2 * round_words; i += 4 * warpgroup_size)
      store_shared(buffers + i, Vector<float, 4>{});
  }
  wait_for_earlier_kernels();

  Strip strip(args, operands, item, {d.h.first_input(y), d.w.first_input(x)});
  Row rows[]{strip.load(0), strip.load(1), strip.load(2)};
  stage_first_sums(stage_args<0>(args, operands));
  stage_weights(args);
  if (number >= items) return;
  strip.start(rows[0]);
  // After a round of as many rows as the window has, the sums are back in their slots.
  NO_UNROLL
  for (int first = 0; first < input_rows; first += window_rows) {
    float* const buffer = buffers + first / window_rows % 2 * round_words;
    UNROLL
    for (int slot = 0; slot < window_rows; ++slot) {
      if (input_rows % window_rows != 0 && slot == input_rows % window_rows && first + slot == input_rows)
        break;
      rows[0] = rows[1], rows[1] = rows[2], rows[2] = strip.load(first + slot + 3);
      strip.add(first + slot, slot, rows[0], buffer + slot * strip_pixels * pitch);
    }
    sync_warpgroup(warpgroup);
    NO_UNROLL
    for (u32 i = thread; i < window_rows * strip_pixels; i += warpgroup_size) {
      const int row = first + i / strip_pixels - (window_rows - 1), column = i % strip_pixels;
      if (inside(row, config::rows) && column < d.strip_points())
        store_point(stage_args<1>(args, operands), item, {y + row, x + column}, buffer + i * pitch);
    }
  }
}

KERNEL_OF(chain_sliding_pack, packing_threads, 1, KERNEL_ARGUMENT(KernelArgs) args, i64 stage_number) {
  constexpr int first_count = design.first_bytes() / sizeof(In),
                second_count = design.second_bytes() / sizeof(In);
  constexpr int step_depth = 2 * per_chunk, first_columns = design.first_columns(),
                second_columns = design.second_columns();
  pack_weights<In>(args, stage_number == 1 ? first_count : second_count, [&](UIndex number) {
    const int in_step = take(number, step_depth),
              place = take(number, stage_number == 1 ? first_columns : second_columns);
    const int channel = number * step_depth + in_step;
    if (stage_number == 1) return source_weight<First>(args, place, channel, 0, 0, 0);
    const Column column(place % slot_columns);
    const Triple<int> tap = column.tap(window_rows - 1 - place / slot_columns % window_rows);
    return source_weight<Second>(args, column.channel, channel, 0, tap.h, tap.w);
  });
}
