// The weights of a register tile. A thread's share is cut into 16-byte pieces, and the same piece of
// neighbouring threads is adjacent: [batch of taps][piece][channel group][16 bytes].
#pragma once

#include "variants/common/weights.cuh"
#include "variants/depthwise/register_tile/geometry.cuh"

using convtune::depthwise::ThreadTile;

constexpr ThreadTile thread_tile = FROM_HOST(ThreadTile);
constexpr int channels = thread_tile.channels;

// The taps that registers hold at once: the whole filter, or one row of it.
struct Weights {
  static constexpr int taps = thread_tile.held_taps, pieces = thread_tile.held_pieces;
  static constexpr int per_piece = 16 / sizeof(In);
  static constexpr Index channel_groups = layer::k / channels;

  float values[pieces * per_piece];  // [tap][channel]

  INLINE Weights(const KernelArgs& args, UIndex first_channel, int batch) {
    const In* own = packed_weights_of<In>(args) + first_channel / channels * per_piece;
    UNROLL
    for (int i = 0; i < pieces; ++i) {
      const auto piece = load_global<per_piece>(own + (batch * pieces + i) * channel_groups * per_piece);
      UNROLL
      for (int j = 0; j < per_piece; ++j) values[i * per_piece + j] = piece[j];
    }
  }

  INLINE const float* row(int filter_row) const { return values + filter_row * layer::filter.w * channels; }
};

PACKING_KERNEL(depthwise_pack_tile_weights) {
  constexpr Index count =
      layer::taps / Weights::taps * Weights::pieces * Weights::channel_groups * Weights::per_piece;
  pack_weights<In>(args, count, [&](UIndex i) {
    const int in_piece = take(i, Weights::per_piece);
    const Index group = take(i, Weights::channel_groups);
    const int slot = take(i, Weights::pieces) * Weights::per_piece + in_piece;
    UIndex tap = i * Weights::taps + slot / channels;
    const int tap_w = take(tap, layer::filter.w), tap_h = take(tap, layer::filter.h);
    return source_weight(args, group * channels + slot % channels, 0, tap, tap_h, tap_w);
  });
}
