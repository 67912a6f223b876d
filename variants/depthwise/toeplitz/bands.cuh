// A filter row as a banded matrix, from `band_blocks` blocks of input columns to 8 outputs.
// Its diagonals are constant, so one short table of words holds every lane's fragments.
#pragma once

#include "device/kernel/warp.cuh"
#include "variants/common/weights.cuh"
#include "variants/depthwise/toeplitz/staging.cuh"

constexpr int band_blocks = geometry.band_blocks;
constexpr int per_word = 4 / sizeof(In);
constexpr int channel_words = geometry.channel_words();

using Band = u32[band_blocks];

// Packed as [channel][tap_d][table row][word]. Word i starts at the weight i - 7 * stride columns from the
// band's first.
PACKING_KERNEL(depthwise_pack_toeplitz) {
  pack_weights<In>(args, layer::k * channel_words * per_word, [&](UIndex i) {
    const int in_word = take(i, per_word);
    const int position = take(i, geometry.table_words) + in_word - 7 * width.stride - geometry.skew;
    const int tap_h = take(i, geometry.table_rows) - geometry.zero_rows, tap_d = take(i, depth.filter);
    if (position % width.dilation != 0) return 0.0f;
    const float weight = source_weight(args, i, 0, tap_d, tap_h, position / width.dilation);
    return per_word == 1 ? __uint_as_float(to_tf32(weight)) : weight;
  });
}

INLINE Index packed_index(Index channel, Triple<int> tap) {
  const int row = tap.d * geometry.table_rows + geometry.zero_rows + tap.h;
  const int word = tap.w * width.dilation + 7 * width.stride + geometry.skew;
  return (channel * channel_words + row * geometry.table_words + word) * per_word;
}

// A channel's bands: in registers if they fit, else in shared memory once the block's first copies are done.
class Bands {
 public:
  INLINE Bands(const KernelArgs& args, Index channel) {
    const u32* table = packed_weights_of<u32>(args) + channel * channel_words;
    if constexpr (geometry.bands_in_registers) {
      UNROLL
      for (int i = 0; i < depth.filter * height.filter * band_blocks; ++i)
        words_[i] = load_global<1>(own_word(table, i / band_blocks, i % band_blocks)).words[0];
    } else {
      copy_range_async<threads, 4 * channel_words>(shared().bands.data(), table);
    }
  }

  INLINE void get(Band& band, int tap_d, int tap_h) const {
    const int row = tap_d * geometry.table_rows + geometry.zero_rows + tap_h;
    UNROLL
    for (int block = 0; block < band_blocks; ++block) {
      if constexpr (geometry.bands_in_registers) {
        band[block] = words_[row * band_blocks + block];
      } else {
        band[block] = *own_word(shared().bands.data(), row, block);
      }
    }
  }

 private:
  static INLINE const u32* own_word(const u32* table, int row, int block) {
    const int in_block = lane_index() % 4 * per_word + (7 - lane_index() / 4) * width.stride;
    return table + in_block + row * geometry.table_words + block * block_size;
  }

  u32 words_[depth.filter * height.filter * band_blocks];
};
