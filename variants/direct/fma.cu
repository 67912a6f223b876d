// direct.fma: direct convolution in true single precision, forward or transposed, on register tiles.
// Thread: `rows` x `columns` cells (see window.cuh) of `filters` output channels. Each step loads the tile's
//         window for `vector` input channels once, and uses it for every tap and filter.
// Block:  `split` threads share the input channels of a tile; `filter_threads` take different filters of the
//         same pixels; the rest take further pixels. With `staged`, its weights come through shared memory.
// Should win on f32 layers with few channels a group, and, by splitting sums, on those with few outputs.
// Should lose wherever tensor cores may be used and the layer is not bound by memory.
#include "variants/common/input.cuh"
#include "variants/common/weights.cuh"
#include "variants/direct/fma_output.cuh"

using InputRow = float[Columns::slots][config::vector];

// Where a row's elements are adjacent and aligned, it is read in vectors, except for a lone element of the
// halo.
template <int width>
INLINE void load_row_in_vectors(const KernelArgs& args, const Extents& e, InOffset start, Index x,
                                bool exists, InputRow& row) {
  constexpr int misalignment = floor_mod(Columns::lowest - (layer::transposed ? 0 : Width::pad), width);
  UNROLL
  for (int first = -misalignment; first < Columns::slots; first += width) {
    const int begin = larger(first, 0), end = smaller(first + width, +Columns::slots);
    const bool valid = exists && inside(x + Columns::position(first), e.in.w);
    if (end - begin == 1) {
      row[begin][0] = load_input<1>(args, start + Columns::position(begin), valid)[0];
      continue;
    }
    const auto values = load_input<width>(args, start + Columns::position(first), valid);
    UNROLL
    for (int i = 0; i < width; ++i) {
      if (inside(first + i, Columns::slots)) row[first + i][0] = values[i];
    }
  }
}

// `start` is the offset of column `x`, the window's origin.
INLINE void load_row(const KernelArgs& args, const Extents& e, InOffset start, Index x, bool exists,
                     InputRow& row) {
  if constexpr (geometry.row_vector > 1) {
    load_row_in_vectors<geometry.row_vector>(args, e, start, x, exists, row);
  } else {
    UNROLL
    for (int slot = 0; slot < Columns::slots; ++slot) {
      const int position = Columns::position(slot);
      const auto values = load_input<config::vector>(args, start + position * input_strides(e).w,
                                                     exists && inside(x + position, e.in.w));
      UNROLL
      for (int i = 0; i < config::vector; ++i) row[slot][i] = values[i];
    }
  }
}

INLINE void load_window(const KernelArgs& args, const Extents& e, const Tile& tile, const Step& step,
                        InputRow* window) {
  const InStrides in = input_strides(e);
  const Index z = tile.slices.origin(step.chunk.d), y = kept(tile.rows.origin(step.chunk.h)),
              x = tile.columns.origin(step.chunk.w);
  const KernelArgs own = input_from(
      args, in.pixel(tile.item, z, y, x) + tile.bank.group * in.group + step.first_channel * in.channel);
  const bool exists = (layer::c_per_group % step_channels == 0 || step.first_channel < layer::c_per_group) &&
                      inside(z, e.in.d) && tile.slices.tap(step.chunk.d, 0) < Depth::filter;
  UNROLL
  for (int slot = 0; slot < Rows::slots; ++slot) {
    const int position = Rows::position(slot);
    load_row(own, e, position * in.h, x, exists && inside(y + position, e.in.h), window[slot]);
  }
}

// Adds the products of one filter row. The zeros that pad the filter are left out: one would turn an Inf into
// NaN. has_tap(term) tells them apart.
template <class HasTap>
INLINE void multiply_row(const float* weights, int term_h, HasTap has_tap, const InputRow* window,
                         float* sums) {
  Vector<float, piece> held;
  UNROLL
  for (int i = 0; i < row_weights; ++i) {
    if (i % piece == 0) {
      const float* const address = weights + i / piece * piece_pitch;
      held = config::staged ? load_shared<piece>(address) : load_global<piece>(address);
    }
    const int filter = i % config::filters, channel = i / config::filters % config::vector;
    const int term_w = i / (config::filters * config::vector);
    const bool is_sure = (config::staged || Rows::is_sure(term_h)) && Columns::is_sure(term_w);
    const bool exists = has_tap(term_w);
    UNROLL
    for (int row = 0; row < config::rows; ++row) {
      UNROLL
      for (int column = 0; column < config::columns; ++column) {
        float& sum = sums[sum_index(Rows::target(row, term_h), Columns::target(column, term_w), filter)];
        const float input = window[Rows::slot(row, term_h)][Columns::slot(column, term_w)][channel];
        sum = is_sure ? fmaf(input, held[i % piece], sum) : fma_if(exists, input, held[i % piece], sum);
      }
    }
  }
}

INLINE void multiply(const Tile& tile, const Step& step, const float* weights, const InputRow* window,
                     float* sums) {
  UNROLL
  for (int term = 0; term < Rows::chunk; ++term) {
    // Some phases have a filter row fewer. Weights from global memory must not wait behind a branch, so there
    // the row's products are predicated.
    const bool has_row = tile.rows.has_tap(step.chunk.h, term);
    if (config::staged && !has_row) break;
    const auto has_tap = [&](int term_w) { return has_row && tile.columns.has_tap(step.chunk.w, term_w); };
    multiply_row(weights + term * row_pieces * piece_pitch, term, has_tap, window, sums);
  }
}

// Starts bringing the block's weights to where the main loop reads them.
INLINE const float* fetch_weights(const KernelArgs& args, Index bank_block) {
  const float* const packed = packed_weights_of<float>(args) + bank_block * block_weights;
  if constexpr (!config::staged) return packed;
  float* const staged = shared().weights.data();
  UNROLL_BY(4)
  for (int first = 0; first < block_weights; first += 4 * threads) {
    const int i = first + 4 * threadIdx.x;
    if (i < block_weights) copy_async<16>(staged + i, packed + i);
  }
  commit_copies();
  return staged;
}

// The compiler moves read-only loads past a barrier, which would cost them a second trip to memory. It does
// not move them past a loop, and cannot know that this one runs once.
INLINE void await_weights() {
  NO_UNROLL
  for (u32 once = 0; once < gridDim.y; ++once) {
    wait_copies<0>();
    __syncthreads();
  }
}

// A thread's place in its block. Lanes follow whatever is adjacent in memory.
struct Place {
  int part, filter_thread, pixel_thread;

  INLINE Place() {
    // Knowing how small the number is, the compiler would divide in 16 bits, which takes more instructions.
    UIndex number = kept(threadIdx.x);
    if constexpr (geometry.pixels_first) {
      pixel_thread = take(number, pixel_threads), filter_thread = take(number, filter_threads);
      part = take(number, config::split);
    } else {
      part = take(number, config::split), filter_thread = take(number, filter_threads);
      pixel_thread = take(number, pixel_threads);
    }
  }
};

// A thread beyond the layer repeats a real tile and stores nothing, which spares each load a check.
INLINE Tile tile_of(const Extents& e, const Bank& bank, UIndex number) {
  const Triple<UIndex> tiles{geometry.d.tiles<UIndex>(e.out.d), geometry.h.tiles<UIndex>(e.out.h),
                             geometry.w.tiles<UIndex>(e.out.w)};
  const UIndex count = e.n * tiles.volume();
  const bool exists = (!layer::size_generic && count % pixel_threads == 0) || number < count;
  if (!exists) number = count - 1;
  const Index x = take(number, tiles.w), y = take(number, tiles.h), z = take(number, tiles.d);
  return {bank,
          static_cast<Index>(number),
          {z, bank.phase.d},
          {y, bank.phase.h},
          {x, bank.phase.w},
          exists && bank.exists};
}

KERNEL(direct_fma, threads, geometry.blocks_per_sm) {
  const Extents e = extents_of(args);
  const Place place;
  UIndex block = blockIdx.x;
  const Index bank_block = take(block, bank_blocks);
  const Tile tile = tile_of(e, Bank(bank_block * filter_threads + place.filter_thread),
                            block * pixel_threads + place.pixel_thread);
  wait_for_earlier_kernels();
  const float* weights =
      fetch_weights(args, bank_block) + (place.filter_thread * config::split + place.part) * piece;
  const Output output(args, tile, place.part);

  // The windows of `depth` steps are in flight: each is refilled as soon as it has been used.
  constexpr int depth = geometry.depth;
  InputRow windows[depth][Rows::slots];
  UNROLL
  for (int i = 0; i < depth; ++i) load_window(args, e, tile, Step(i, place.part), windows[i]);
  if constexpr (config::staged) await_weights();

  float sums[sum_count] = {};
  NO_UNROLL
  for (int first = 0; first < steps; first += depth) {
    UNROLL
    for (int i = 0; i < depth; ++i, weights += step_pitch) {
      const int step = first + i;
      if (steps % depth != 0 && step >= steps) break;
      multiply(tile, Step(step, place.part), weights, windows[i], sums);
      if (step + depth < steps) load_window(args, e, tile, Step(step + depth, place.part), windows[i]);
    }
  }
  output.store(args, e, tile, sums);
}

PACKING_KERNEL(direct_fma_pack) {
  pack_weights<float>(args, bank_blocks * block_weights, [&](UIndex element) {
    UIndex number = take(element, block_weights);
    const int in_piece = take(number, piece), part = take(number, config::split);
    const Bank bank(element * filter_threads + take(number, filter_threads));
    UIndex in_row = take(number, row_pieces) * piece + in_piece;
    const int term_h = take(number, Rows::chunk);
    if (in_row >= row_weights || number >= steps || !bank.exists) return 0.0f;

    const Step step(number, part);
    const int filter = take(in_row, config::filters), channel = take(in_row, config::vector), term_w = in_row;
    return source_weight(args, bank.has(filter) ? bank.channel(filter) : -1, step.first_channel + channel,
                         Slices{0, bank.phase.d}.tap(step.chunk.d, 0),
                         Rows{0, bank.phase.h}.tap(step.chunk.h, term_h),
                         Columns{0, bank.phase.w}.tap(step.chunk.w, term_w));
  });
}
