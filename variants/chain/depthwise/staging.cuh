// Brings all that a block reads to shared memory.
#pragma once

#include "variants/chain/depthwise/block.cuh"
#include "variants/common/input.cuh"
#include "variants/common/weights.cuh"

// Calls visit(number) for this thread's share of so many.
template <int count, class Visit>
INLINE void for_own(Visit visit) {
  UNROLL_BY(4)
  for (u32 first = 0; first < count; first += config::threads) {
    if (count % config::threads == 0 || first + threadIdx.x < count) visit(first + threadIdx.x);
  }
}

template <int bytes>
INLINE void copy_weights(const Block& block, int start, int shared_start) {
  const char* const own = packed_weights_of<char>(block.args) + start + block.slice_number * bytes;
  for_own<bytes / chunk_bytes>([&](u32 chunk) {
    copy_async<chunk_bytes>(shared_memory<char>(shared_start) + chunk * chunk_bytes,
                            own + chunk * chunk_bytes);
  });
}

template <int s>
INLINE void copy_vectors(const Block& block) {
  const KernelArgs args = block.args_of<s>();
  for_own<slice / 4>([&](u32 quad) {
    const bool exists = block.has_channel(4 * quad);
    Epilogue<1, StageLayer<s>>::for_each_vector([&]<StepKey key>() {
      copy_async<16>(shared_vector<s, key>() + 4 * quad,
                     vector_of<key>(args) + (exists ? block.first_channel() + 4 * quad : 0), exists);
    });
  });
}

// So many chunks of each pixel of a rectangle of the chain's input, with zeros beyond it.
template <int rows, int columns, int chunks>
INLINE void copy_input(const Block& block, Point corner, int first_channel, Region region) {
  using L = StageLayer<0>;
  const KernelArgs args = block.args_of<0>();
  const Sizes sizes = sizes_of<L>(args);
  for_own<rows * columns * chunks>([&](u32 number) {
    const u32 pixel = number / chunks, in_pixel = number % chunks * per_chunk;
    const int y = corner.y + pixel / columns, x = corner.x + pixel % columns;
    const bool valid =
        inside(y, sizes.in.h) && inside(x, sizes.in.w) && (expands || block.has_channel(in_pixel));
    const Index offset = input_strides<L>(sizes).pixel(block.item, 0, y, x) + first_channel + in_pixel;
    stage_input<per_chunk, L>(pixel_in(region, pixel) + in_pixel, args, valid ? offset : 0, valid);
  });
}

// The expansion gives only the pixels of the image.
INLINE void clear_padding(const Block& block) {
  constexpr DepthwiseChain d = design;
  constexpr int chunks = slice / per_chunk;
  const Dims size = sizes_of<Depthwise>(block.args).in;
  const Point corner = block.first_input;
  if (corner.y >= 0 && corner.x >= 0 && corner.y + d.input_rows <= size.h &&
      corner.x + d.input_columns <= size.w)
    return;
  // Eight threads share a pixel, and so fill all banks.
  for_own<d.input_rows * d.input_columns * 8>([&](u32 number) {
    constexpr DepthwiseChain d = design;
    const u32 pixel = number / 8;
    if (inside(corner.y + pixel / d.input_columns, size.h) &&
        inside(corner.x + pixel % d.input_columns, size.w))
      return;
    UNROLL
    for (int first = 0; first < chunks; first += 8) {
      if (first + number % 8 < chunks)
        store_shared(pixel_in(d.hidden, pixel) + (first + number % 8) * per_chunk, Vector<In, per_chunk>{});
    }
  });
}

// As one group of copies for each stage.
INLINE void start_copies(const Block& block) {
  constexpr DepthwiseChain d = design;
  if constexpr (expands) {
    copy_input<d.image_rows, d.image_columns, d.expand.chunks>(block, block.first_in_image(), 0,
                                                               d.expand.input);
    copy_weights<d.expand.slice_bytes()>(block, d.expand.weights_start, d.expand.shared_weights_start);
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
