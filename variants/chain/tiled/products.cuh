// A job's sums, from a stage's input in shared memory or in registers.
#pragma once

#include "variants/chain/tiled/weights.cuh"
#include "variants/common/split.cuh"

// A product takes two chunks of depth. An odd one at the end of a filter's row takes half a product.
template <int chunks>
INLINE void multiply(float* sums, const u32* inputs, const u32* weights) {
  if constexpr (is_same<In, float>) {
    mma_in_f32<chunks == 1>(sums, inputs, weights);
  } else if constexpr (chunks == 1) {
    mma_half_depth<In>(sums, inputs, weights);
  } else {
    mma<In>(sums, inputs, weights);
  }
}

// Where the window of a point starts.
template <int s>
INLINE const char* window_at(Point point, int column_group) {
  constexpr StageDesign d = design.stages[s];
  const int pixel = point.y * d.h.step * d.pitch + point.x * (d.is_folded ? 1 : d.w.step);
  const int plane = first_channel_read<s>(column_group) / per_chunk;
  return shared_memory<char>(d.buffer_start) + plane * d.plane_bytes + pixel * chunk_bytes;
}

// Whether no earlier product has read this row of a stacked job's input. A product takes so many rows of the
// filter as `together`.
template <int s, int together>
INLINE bool is_first_to_read(int position_h, int input_row) {
  constexpr StageDesign d = design.stages[s];
  bool is_first = true;
  UNROLL
  for (int earlier = 0; earlier < d.h.taps; earlier += together) {
    const int distance = input_row - earlier * d.h.spacing;
    if (earlier < position_h && distance % d.h.step == 0 && distance / d.h.step < d.rows) is_first = false;
  }
  return is_first;
}

// One depth step of one or two chunks, under every row of the filter. `start` is this lane's chunk under its
// first point. Lone chunks of two rows make one product.
template <int s, int chunks>
INLINE void add_depth_step(Sums<s>& sums, const char* start, const char* weights, int step) {
  constexpr StageDesign d = design.stages[s];
  constexpr int together = 2 / chunks, row_bytes = d.pitch * chunk_bytes;
  const char* const start_of_two = start + (chunks == 1 ? lane_index() / 16 * d.h.spacing * row_bytes : 0);
  u32 inputs[d.is_stacked ? d.h.inputs_under(d.rows) : d.rows][4];
  UNROLL
  for (int position = 0; position < d.h.taps; position += together) {
    const bool is_whole = position + together <= d.h.taps;
    const auto input_row = [&](int row) {
      return row * (d.is_stacked ? d.h.step : 1) + position * d.h.spacing;
    };
    UNROLL
    for (int row = 0; row < d.rows; ++row) {
      const int offset = d.is_stacked ? input_row(row) * row_bytes
                                      : d.piece_start(row) * (d.is_folded ? 1 : d.w.step) * chunk_bytes;
      if (!is_first_to_read<s, together>(position, input_row(row))) continue;
      is_whole ? load_matrices<4>(inputs[input_row(row)], start_of_two + offset)
               : load_matrices<2>(inputs[input_row(row)], start + offset);
    }
    UNROLL
    for (int tile = 0; tile < d.column_tiles; ++tile) {
      auto fragment = load_fragment<s>(weights, step, position, tile);
      if (chunks == 1 && is_whole)
        fragment.words[1] = load_fragment<s>(weights, step, position + 1, tile).words[0];
      UNROLL
      for (int row = 0; row < d.rows; ++row) {
        is_whole ? multiply<2>(sums.of[row][tile], inputs[input_row(row)], fragment.words)
                 : multiply<1>(sums.of[row][tile], inputs[input_row(row)], fragment.words);
      }
    }
  }
}

template <int s>
INLINE Sums<s> sums_from_shared(const Tile& tile, const Job<s>& job) {
  constexpr StageDesign d = design.stages[s];
  constexpr int most_unrolled_products = is_same<In, float> ? 32 : 256;
  constexpr int pairs = d.chunks_read / 2, taps = d.row_taps(), tap_bytes = d.w.spacing * chunk_bytes;
  constexpr int steps = larger(most_unrolled_products / (d.h.taps * d.rows * d.column_tiles), 1);
  [[maybe_unused]] constexpr int unrolled_pairs = larger(smaller(pairs, steps), 1);
  [[maybe_unused]] constexpr int unrolled_taps = steps >= taps * pairs ? taps : 1;
  const char* const window = window_at<s>(job.points(lane_index() % 16).first, job.column_group);
  const char* const weights = weights_for_job<s>(tile.args, job.column_group);
  const int second = lane_index() / 16;  // those lanes name the second chunk of a step
  Sums<s> sums = first_sums<s>(tile, job.column_group);
  UNROLL_BY(unrolled_taps)
  for (int tap = 0; tap < (pairs > 0 ? taps : 0); ++tap) {
    UNROLL_BY(unrolled_pairs)
    for (int pair = 0; pair < pairs; ++pair)
      add_depth_step<s, 2>(sums,
                           window + second * d.plane_bytes + (tap * tap_bytes + 2 * pair * d.plane_bytes),
                           weights, tap * pairs + pair);
  }
  if constexpr (d.chunks_read % 2 == 1) {
    const char* const odd_plane = window + 2 * pairs * d.plane_bytes;
    UNROLL_BY(steps)
    for (int i = 0; i < taps / 2; ++i)
      add_depth_step<s, 2>(sums, odd_plane + second * tap_bytes + 2 * i * tap_bytes, weights,
                           taps * pairs + i);
    if constexpr (taps % 2 == 1)
      add_depth_step<s, 1>(sums, odd_plane + (taps - 1) * tap_bytes, weights, d.depth_steps() - 1);
  }
  return sums;
}

// Of a pointwise stage. Two column tiles of 16-bit sums lie just as the inputs of a product do.
// `inputs[row][2 * chunk + half of the points]` is a word of two channels.
template <int s, int words>
INLINE Sums<s> sums_from_registers(const Tile& tile, const u32 (&inputs)[Sums<s>::rows][words]) {
  constexpr StageDesign d = design.stages[s];
  static_assert(words == 2 * d.chunks);
  const char* const weights = weights_for_job<s>(tile.args, 0);
  Sums<s> sums = first_sums<s>(tile, 0);
  UNROLL
  for (int step = 0; step < d.depth_steps(); ++step) {
    UNROLL
    for (int column_tile = 0; column_tile < d.column_tiles; ++column_tile) {
      const auto fragment = load_fragment<s>(weights, step, 0, column_tile);
      UNROLL
      for (int row = 0; row < d.rows; ++row) {
        float* const own = sums.of[row][column_tile];
        2 * step + 1 < d.chunks ? multiply<2>(own, inputs[row] + 4 * step, fragment.words)
                                : multiply<1>(own, inputs[row] + 4 * step, fragment.words);
      }
    }
  }
  return sums;
}
