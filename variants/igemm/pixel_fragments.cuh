// Loads all of a group's channels for a few pixels, straight from global memory into mma fragments.
// A sum's order is free, so channels are assigned to lanes in whatever way makes the loads widest, and the
// weights are packed to match.
#pragma once

#include "variants/common/input.cuh"
#include "variants/igemm/fragments.cuh"

constexpr bool planar_input = layer::layout == Layout::nchw;
constexpr int steps = derived::steps;
constexpr int load_channels = derived::load_channels;  // adjacent in one load: 1 in nchw
constexpr int load_pixels = derived::load_pixels;      // adjacent in one load: 1 in nhwc
constexpr int load_words = ceil_div(load_channels, per_word);

// The first channel in the `word`-th register that a lane holds of a pixel.
INLINE int channel_of_word(int word, int lane_in_quad) {
  return ((word / load_words * 4 + lane_in_quad) * load_words + word % load_words) * per_word;
}

INLINE int channel_of_weight(int step, const FragmentPlace& place) {
  return channel_of_word(2 * step + place.depth_half, place.lane_in_quad) + place.in_word;
}

// Among the warp's pixels, the one in a tile's `slot` (0 to 7). One load's pixels go to adjacent tiles.
INLINE int pixel_of_slot(int tile, int slot) {
  return (tile / load_pixels * 8 + slot) * load_pixels + tile % load_pixels;
}

struct PixelSource {
  Index offset;  // of the group's first channel
  bool exists;
};

template <int pixel_tiles>
struct PixelFragments {
  PixelFragment of_step[steps][pixel_tiles];

  // locate(i) gives the PixelSource of the warp's i-th pixel.
  template <class Locate>
  INLINE void load(const KernelArgs& args, Index channel_stride, Locate locate) {
    UNROLL
    for (int tile = 0; tile < pixel_tiles; tile += load_pixels) {
      const PixelSource source = locate(pixel_of_slot(tile, pixel_of_quad(lane_quad())));
      UNROLL
      for (int word = 0; word < 2 * steps; word += load_words)
        load_word(args, channel_stride, source, tile, word);
    }
  }

 private:
  INLINE u32& word_at(int tile, int word) { return of_step[word / 2][tile].words[word % 2]; }

  INLINE void load_word(const KernelArgs& args, Index channel_stride, PixelSource source, int tile,
                        int word) {
    const auto load_from = [&](int in_word) {
      const int channel = channel_of_word(word, lane_in_quad()) + in_word;
      const bool all_lanes_exist = channel_of_word(word, 3) + in_word < layer::c_per_group;
      return load_input<load_channels * load_pixels>(
          args, source.offset + channel * channel_stride,
          source.exists && (all_lanes_exist || channel < layer::c_per_group));
    };
    const auto first = load_from(0);
    if constexpr (load_channels < per_word) {
      const auto second = load_from(1);
      UNROLL
      for (int i = 0; i < load_pixels; ++i)
        word_at(tile + i, word) =
            __byte_perm(first.words[i / 2], second.words[i / 2], i % 2 ? 0x7632 : 0x5410);
    } else {
      UNROLL
      for (int i = 0; i < first.word_count; ++i)
        (planar_input ? word_at(tile + i, word) : word_at(tile, word + i)) = first.words[i];
    }
  }
};
