// The product that all igemm kernels share: [columns, channels] x [channels, pixels] on mma.sync.
// Weights are the 16-row operand. So a pixel's adjacent channels are a fragment just as they lie in memory,
// and eight lanes hold a pixel's outputs, enough to store a whole cache line.
#pragma once

#include "device/kernel/shared.cuh"
#include "device/kernel/warp.cuh"
#include "variants/common/repair.cuh"
#include "variants/common/split.cuh"
#include "variants/common/transfer.cuh"
#include "variants/common/weights.cuh"
#include "variants/igemm/geometry.cuh"

using namespace convtune::igemm;

constexpr int per_word = 4 / sizeof(In);
constexpr int step_channels = 8 * per_word;  // the depth of one mma

using WeightFragment = Vector<u32, 4>;
using PixelFragment = Vector<u32, 2>;

INLINE int lane_quad() { return lane_index() / 4; }
INLINE int lane_in_quad() { return lane_index() % 4; }

// Which of a fragment's eight pixels a quad supplies. Lane t of each quad then sums pixels t and t + 4, so
// that one store instruction covers adjacent pixels.
INLINE int pixel_of_quad(int quad) { return quad / 2 + quad % 2 * 4; }

// The column of a lane's i-th sum. Weights are packed so that each lane gets runs of adjacent columns.
template <int run>
INLINE int column_of_sum(int i, int quad) {
  return (i / run * 8 + quad) * run + i % run;
}

INLINE void multiply_add(float* sums, const WeightFragment& weights, const PixelFragment& pixels) {
  if constexpr (layer::arithmetic == Arithmetic::f32) {
    mma_in_f32(sums, weights.words, pixels.words);
  } else {
    mma<In>(sums, weights.words, pixels.words);
  }
}

// A warp's sums: tiles of 16 columns by 8 pixels.
template <int column_tiles, int pixel_tiles>
struct WarpSums {
  float values[column_tiles][pixel_tiles][4] = {};

  INLINE void add(int column_tile, const WeightFragment& weights,
                  const PixelFragment (&pixels)[pixel_tiles]) {
    UNROLL
    for (int tile = 0; tile < pixel_tiles; ++tile)
      multiply_add(values[column_tile][tile], weights, pixels[tile]);
  }

  // The lane's i-th column, at the tile's pixel lane_in_quad() + 4 * half.
  INLINE float at(int i, int pixel_tile, int half) const {
    return values[i % column_tiles][pixel_tile][i / column_tiles * 2 + half];
  }

  INLINE void show_to(Witness& witness) const {
    UNROLL
    for (int i = 0; i < 2 * column_tiles; ++i) {
      UNROLL
      for (int tile = 0; tile < pixel_tiles; ++tile) witness.watch(at(i, tile, 0), at(i, tile, 1));
    }
  }
};

INLINE WeightFragment load_weights(const char* fragments, int number) {
  return load_shared<4>(reinterpret_cast<const u32*>(fragments + number * fragment_bytes) + 4 * lane_index());
}

// Where a packed weight lies in its fragment.
struct FragmentPlace {
  int quad, lane_in_quad;
  int column_half, depth_half;
  int in_word;

  // The `i` of WarpSums::at() that this weight adds to.
  INLINE int sum(int column_tile, int column_tiles) const { return column_half * column_tiles + column_tile; }
};

// Where pack_fragments() put a weight. A warp's fragments for one step start at `first_fragment`. Among them,
// `column` is as column_of_sum<run>() gives it, and `depth` counts the elements of the step.
template <int run, int column_tiles>
INLINE UIndex packed_index(UIndex first_fragment, u32 column, u32 depth) {
  const u32 sum = column / (8 * run) * run + column % run, quad = column / run % 8, word = depth / per_word;
  const u32 in_fragment = ((quad * 4 + word % 4) * 2 + word / 4) * 2 + sum / column_tiles;
  return ((first_fragment + sum % column_tiles) * (fragment_bytes / 4) + in_fragment) * per_word +
         depth % per_word;
}

// The body of a packing kernel: weight_at(fragment's number, place) gives each weight.
template <class WeightAt>
INLINE void pack_fragments(const KernelArgs& args, UIndex fragments, WeightAt weight_at) {
  pack_weights<In>(args, fragments * (fragment_bytes / sizeof(In)), [&](UIndex number) {
    FragmentPlace place;
    place.in_word = take(number, per_word);
    place.column_half = take(number, 2);
    place.depth_half = take(number, 2);
    place.lane_in_quad = take(number, 4);
    place.quad = take(number, 8);
    const float weight = weight_at(number, place);
    return layer::arithmetic == Arithmetic::tf32 ? __uint_as_float(to_tf32(weight)) : weight;
  });
}
