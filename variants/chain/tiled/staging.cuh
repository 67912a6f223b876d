// Brings the tile's input, with its halo, to the first stage's buffer.
#pragma once

#include "variants/chain/tiled/stages.cuh"
#include "variants/common/input.cuh"

// One chunk of the pixel at `at`, value by value. If the stage is folded, that is its window's first pixel.
INLINE Vector<In, per_chunk> gathered_chunk(const KernelArgs& args, Index item, Point at, int chunk) {
  using L = StageLayer<0>;
  constexpr StageDesign d = design.stages[0];
  const Sizes sizes = sizes_of<L>(args);
  const Strides strides = input_strides<L>(sizes);
  float values[per_chunk];
  UNROLL
  for (int i = 0; i < per_chunk; ++i) {
    const u32 number = chunk * per_chunk + i;
    const int position = d.is_folded ? number / L::c : 0, channel = number - position * L::c;
    const int x = at.x + position * d.w.spacing;
    const bool valid =
        position < d.w.taps && channel < L::c && inside(at.y, sizes.in.h) && inside(x, sizes.in.w);
    values[i] = load_input<1, L>(
        args, valid ? strides.pixel(item, 0, at.y, x) + channel * strides.channel : 0, valid)[0];
  }
  return Vector<In, per_chunk>::from(values);
}

INLINE void stage_tile(const Tile& tile) {
  using L = StageLayer<0>;
  constexpr StageDesign d = design.stages[0];
  constexpr bool has_whole_chunks = L::layout == Layout::nhwc && !d.is_folded && L::c == d.chunks * per_chunk;
  constexpr u32 pixels = d.input_rows * d.pitch;
  const KernelArgs args = tile.args_of<0>();
  const Sizes sizes = sizes_of<L>(args);
  const Point first = tile.first_point<0>();
  UNROLL_BY(2)
  for (u32 number = threadIdx.x; number < pixels * d.chunks; number += config::threads) {
    // Adjacent threads read what is adjacent in global memory.
    const int chunk = L::layout == Layout::nhwc ? number % d.chunks : number / pixels;
    const int pixel = L::layout == Layout::nhwc ? number / d.chunks : number % pixels;
    const Point at{d.h.first_input(first.y) + pixel / d.pitch,
                   d.w.first_input(first.x) + pixel % d.pitch * (d.is_folded ? d.w.step : 1)};
    In* const place = shared_memory<In>(d.buffer_start + chunk * d.plane_bytes) + pixel * per_chunk;
    if constexpr (has_whole_chunks) {
      const bool valid = inside(at.y, sizes.in.h) && inside(at.x, sizes.in.w);
      const Index offset =
          valid ? input_strides<L>(sizes).pixel(tile.item, 0, at.y, at.x) + chunk * per_chunk : 0;
      stage_input<per_chunk, L>(place, args, offset, valid);
    } else {
      store_shared(place, gathered_chunk(args, tile.item, at, chunk));
    }
  }
  commit_copies();
  wait_copies<0>();
}
