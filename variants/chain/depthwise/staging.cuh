// Brings all that a block reads to shared memory.
#pragma once

#include "variants/chain/depthwise/block.cuh"
#include "variants/common/input.cuh"
#include "variants/common/weights.cuh"

// Calls visit(first) with the number of thread 0, for each round in which this thread has one of so many.
// Added last to the thread's own address, that becomes part of the instruction.
template <int count, class Visit>
INLINE void for_own_rounds(Visit visit) {
  UNROLL_BY(16)
  for (int first = 0; first < count; first += config::threads) {
    if (first + config::threads <= count || threadIdx.x < count % config::threads) visit(first);
  }
}

template <int bytes>
INLINE void copy_weights(const Block& block, int start, int shared_start) {
  const int own = threadIdx.x * chunk_bytes;
  const char* const source = packed_weights_of<char>(block.args) + (start + block.slice_number * bytes + own);
  char* const place = shared_memory<char>(shared_start + own);
  for_own_rounds<bytes / chunk_bytes>(
      [&](int first) { copy_async<chunk_bytes>(place + first * chunk_bytes, source + first * chunk_bytes); });
}

template <int s>
INLINE void copy_vectors(const Block& block) {
  const KernelArgs args = block.args_of<s>();
  for_own_rounds<slice / 4>([&](int first) {
    const int channel = 4 * (first + threadIdx.x);
    const bool exists = block.has_channel(channel);
    Epilogue<1, StageLayer<s>>::for_each_vector([&]<StepKey key>() {
      copy_async<16>(shared_vector<s, key>() + channel,
                     vector_of<key>(args) + (exists ? block.first_channel() + channel : 0), exists);
    });
  });
}

// So many chunks of each pixel of a rectangle of the chain's input, with zeros beyond it. A thread keeps its
// place in a row, and so works that out once: a small block has little else to do.
template <int rows, int columns, int chunks>
INLINE void copy_input(const Block& block, Point corner, int first_channel, Region region) {
  using L = StageLayer<0>;
  constexpr int in_row = columns * chunks, together = smaller(larger(config::threads / in_row, 1), rows);
  const KernelArgs args = block.args_of<0>();
  const Sizes sizes = sizes_of<L>(args);
  const Strides strides = input_strides<L>(sizes);
  NO_UNROLL
  for (int first = 0; first < in_row; first += config::threads) {
    UIndex rest = first + threadIdx.x;
    if (rest >= together * in_row) return;
    const int channel = take(rest, chunks) * per_chunk, column = take(rest, columns), first_row = rest;
    const bool has_column = inside(corner.x + column, sizes.in.w) && (expands || block.has_channel(channel));
    const Index offset =
        strides.pixel(block.item, 0, corner.y + first_row, corner.x + column) + first_channel + channel;
    In* const place = pixel_in(region, first_row * columns + column) + channel;
    [[maybe_unused]] constexpr int unrolled = L::plain_input ? 16 : 4;
    UNROLL_BY(unrolled)
    for (int row = 0; row < rows; row += together) {
      if (row + together > rows && first_row >= rows % together) continue;
      const bool valid = has_column && inside(corner.y + first_row + row, sizes.in.h);
      stage_input<per_chunk, L>(place + row * columns * (region.pitch / sizeof(In)), args,
                                valid || L::plain_input ? offset + strides.pixel(0, 0, row, 0) : 0, valid);
    }
  }
}

// The expansion gives only the pixels of the image. Clearing those too takes less than finding the others.
INLINE void clear_padding(const Block& block) {
  constexpr DepthwiseChain d = design;
  const Dims size = sizes_of<Depthwise>(block.args).in;
  const Point corner = block.first_input;
  if (corner.y >= 0 && corner.x >= 0 && corner.y + d.input_rows <= size.h &&
      corner.x + d.input_columns <= size.w)
    return;
  In* const own = pixel_in(d.hidden, 0) + threadIdx.x * per_chunk;
  for_own_rounds<d.input_rows * d.input_columns * d.hidden.pitch / chunk_bytes>(
      [&](int first) { store_shared(own + first * per_chunk, Vector<In, per_chunk>{}); });
}

// As one group of copies for each stage. Weights come first, since their addresses take no time.
INLINE void start_copies(const Block& block) {
  constexpr DepthwiseChain d = design;
  if constexpr (expands) {
    copy_weights<d.expand.slice_bytes()>(block, d.expand.weights_start, d.expand.shared_weights_start);
    copy_input<d.image_rows, d.image_columns, d.expand.chunks>(block, block.first_in_image(), 0,
                                                               d.expand.input);
    copy_vectors<0>(block);
    commit_copies();
  } else {
    copy_input<d.input_rows, d.input_columns, slice / per_chunk>(block, block.first_input,
                                                                 block.first_channel(), d.hidden);
  }
  copy_weights<d.slice_bytes()>(block, d.weights_start, d.shared_weights_start);
  copy_vectors<depthwise_stage>(block);
  commit_copies();
  if constexpr (projects) {
    copy_weights<d.project.slice_bytes()>(block, d.project.weights_start, d.project.shared_weights_start);
    commit_copies();
  }
}
