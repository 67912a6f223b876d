// A last stage that norms the depthwise stage's output over its channels.
#pragma once

#include "variants/chain/depthwise/block.cuh"
#include "variants/common/input.cuh"
#include "variants/norm/normed_pixel.cuh"

// Each block of the cluster takes a share of the tile's pixels, with the channels of all slices.
template <class L = StageLayer<last_stage>, u32 lanes = design.norm_lanes>
INLINE void norm_and_store(const Block& block) {
  constexpr DepthwiseChain d = design;
  constexpr u32 pixels = config::tile_h * config::tile_w, of_a_block = ceil_div(pixels, d.slices);
  constexpr int vectors = ceil_div(L::c, lanes * per_chunk);
  using Pixel = NormedPixel<per_chunk, vectors, lanes, L>;
  const KernelArgs args = block.args_of<last_stage>();
  const Sizes sizes = sizes_of<L>(args);
  wait_for_slices();
  NO_UNROLL
  for (u32 first = warp_index() * (warp_size / lanes); first < of_a_block; first += config::threads / lanes) {
    const u32 in_block = first + lane_index() / lanes, number = block.slice_number * of_a_block + in_block;
    const int y = block.first.y + number / config::tile_w, x = block.first.x + number % config::tile_w;
    const bool exists = in_block < of_a_block && number < pixels && y < sizes.out.h && x < sizes.out.w;
    Pixel pixel;
    UNROLL
    for (int v = 0; v < vectors; ++v) {
      const u32 channel = Pixel::exists(v) ? Pixel::channel_of(v) : 0;
      pixel.loaded[v] = load_of_slice<per_chunk>(channel / slice,
                                                 pixel_in(d.filtered, exists ? number : 0) + channel % slice);
    }
    pixel.measure();
    UNROLL
    for (int v = 0; v < vectors; ++v) {
      if (!exists || !Pixel::exists(v)) continue;
      const Index channel = Pixel::channel_of(v);
      const Prologue<per_chunk, L> prologue(
          [&]<StepKey key>() { return load_global<per_chunk>(vector_of<key>(args) + channel); });
      float values[per_chunk];
      UNROLL
      for (int i = 0; i < per_chunk; ++i) values[i] = prologue.apply(i, pixel.normed(v, i));
      store_outputs<per_chunk>(args, output_strides<L>(sizes).pixel(block.item, 0, y, x) + channel, values,
                               Epilogue<per_chunk, L>(args, channel));
    }
  }
  leave_slices();
}
