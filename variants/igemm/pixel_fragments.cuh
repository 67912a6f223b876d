// Loads all of a group's channels for a few pixels, straight from global memory into mma fragments.
// A sum's order is free, so channels are assigned to lanes in whatever way makes the loads widest, and the
// weights are packed to match.
#pragma once

#include "variants/common/input.cuh"
#include "variants/igemm/fragments.cuh"

constexpr bool planar_input = layer::layout == Layout::nchw;
constexpr PixelLoads pixel_loads = FROM_HOST(PixelLoads);
constexpr int steps = pixel_loads.steps, load_channels = pixel_loads.channels,
              lane_pixels = pixel_loads.lane_pixels;
constexpr int load_pixels = planar_input ? lane_pixels : 1;
constexpr int load_words = ceil_div(load_channels, per_word);

// The first channel in the `word`-th register that a lane holds of a pixel.
INLINE int channel_of_word(int word, int lane_in_quad) {
  return ((word / load_words * 4 + lane_in_quad) * load_words + word % load_words) * per_word;
}

INLINE int channel_of_weight(int step, const FragmentPlace& place) {
  return channel_of_word(2 * step + place.depth_half, place.lane_in_quad) + place.in_word;
}

// The inverse of channel_of_weight(), as step * step_channels + the depth in the step.
INLINE u32 depth_of_channel(u32 channel) {
  const u32 in_pixel = channel / per_word, lane = in_pixel / load_words % 4;
  const u32 word = in_pixel / (4 * load_words) * load_words + in_pixel % load_words;
  return (4 * word + lane) * per_word + channel % per_word;
}

// Among the warp's pixels, the one in a tile's `slot` (0 to 7). A lane's adjacent pixels go to adjacent
// tiles.
INLINE int pixel_of_slot(int tile, int slot) {
  return (tile / lane_pixels * 8 + slot) * lane_pixels + tile % lane_pixels;
}

struct PixelSource {
  InOffset offset;  // of the group's first channel
  bool exists;
};

template <int pixel_tiles>
struct PixelFragments {
  PixelFragment of_step[steps][pixel_tiles];
};

// Loads in flight. Nothing waits for them before fragments() is called.
template <int pixel_tiles>
class PixelLoader {
  static constexpr int loads = steps * step_channels / 4 / load_channels;  // of each pixel, by each lane

 public:
  // locate(i) gives the PixelSource of the warp's i-th pixel.
  template <class Locate>
  INLINE void start(const KernelArgs& args, InOffset channel_stride, Locate locate) {
    UNROLL
    for (int tile = 0; tile < pixel_tiles; tile += load_pixels) {
      const PixelSource source = locate(pixel_of_slot(tile, pixel_of_quad(lane_quad())));
      const int lane_channel = channel_of_word(0, lane_in_quad());
      const KernelArgs from_lane = input_from(args, source.offset + lane_channel * channel_stride);
      UNROLL
      for (int i = 0; i < loads; ++i) {
        const int word = i * load_channels / per_word, in_word = i * load_channels % per_word;
        const int channel = channel_of_word(word, 0) + in_word;
        const bool all_lanes_exist = channel_of_word(word, 3) + in_word < layer::c_per_group;
        loaded_[tile / load_pixels][i] = load_input<load_channels * load_pixels>(
            from_lane, channel * channel_stride,
            source.exists && (all_lanes_exist || lane_channel < layer::c_per_group - channel));
      }
    }
  }

  INLINE PixelFragments<pixel_tiles> fragments() const {
    PixelFragments<pixel_tiles> result;
    UNROLL
    for (int tile = 0; tile < pixel_tiles; ++tile) {
      UNROLL
      for (int word = 0; word < 2 * steps; ++word)
        result.of_step[word / 2][tile].words[word % 2] = word_of(tile, word);
    }
    return result;
  }

 private:
  INLINE u32 word_of(int tile, int word) const {
    const auto& loaded = loaded_[tile / load_pixels];
    const int pixel = tile % load_pixels;
    if constexpr (load_channels < per_word) {
      return __byte_perm(loaded[2 * word].words[pixel / 2], loaded[2 * word + 1].words[pixel / 2],
                         pixel % 2 == 0 ? 0x5410 : 0x7632);
    } else {
      return loaded[word / load_words].words[planar_input ? pixel : word % load_words];
    }
  }

  Vector<In, load_channels * load_pixels> loaded_[pixel_tiles / load_pixels][loads];
};
