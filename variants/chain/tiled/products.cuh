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

template <int s>
INLINE int bytes_to_unit(u32 unit) {
  constexpr StageDesign d = design.stages[s];
  return unit % d.chunks_read * d.plane_bytes + unit / d.chunks_read * d.w.spacing * chunk_bytes;
}

// Whether no earlier row of the filter has read this row of a stacked job's input.
template <int s>
INLINE bool is_first_to_read(int position_h, int input_row) {
  constexpr StageDesign d = design.stages[s];
  bool is_first = true;
  UNROLL
  for (int earlier = 0; earlier < d.h.taps; ++earlier) {
    const int distance = input_row - earlier * d.h.spacing;
    if (earlier < position_h && distance % d.h.step == 0 && distance / d.h.step < d.rows) is_first = false;
  }
  return is_first;
}

// One depth step, under every row of the filter. `windows` are those of this lane's point in each product.
template <int s, int chunks>
INLINE void add_depth_step(Sums<s>& sums, const char* const* windows, const char* weights, int step) {
  constexpr StageDesign d = design.stages[s];
  const bool takes_second = chunks == 2 && lane_index() >= 16;
  const int offset = takes_second ? bytes_to_unit<s>(2 * step + 1) : bytes_to_unit<s>(2 * step);
  u32 inputs[d.is_stacked ? d.h.inputs_under(d.rows) : d.rows][2 * chunks];
  UNROLL
  for (int position = 0; position < d.h.taps; ++position) {
    const auto input_row = [&](int row) {
      return row * (d.is_stacked ? d.h.step : 1) + position * d.h.spacing;
    };
    UNROLL
    for (int row = 0; row < d.rows; ++row) {
      const char* start = d.is_stacked ? windows[0] + input_row(row) * d.pitch * chunk_bytes : windows[row];
      if (is_first_to_read<s>(position, input_row(row)))
        load_matrices<2 * chunks>(inputs[input_row(row)], start + offset);
    }
    UNROLL
    for (int tile = 0; tile < d.column_tiles; ++tile) {
      const auto fragment = load_fragment<s>(weights, step, position, tile);
      UNROLL
      for (int row = 0; row < d.rows; ++row)
        multiply<chunks>(sums.of[row][tile], inputs[input_row(row)], fragment.words);
    }
  }
}

template <int s>
INLINE Sums<s> sums_from_shared(const KernelArgs& args, const Job<s>& job) {
  constexpr StageDesign d = design.stages[s];
  constexpr int most_unrolled_products = is_same<In, float> ? 32 : 192;
  constexpr int whole_steps = d.units() / 2, of_a_step = d.h.taps * d.rows * d.column_tiles;
  [[maybe_unused]] constexpr int unrolled =
      larger(smaller(whole_steps, most_unrolled_products / of_a_step), 1);
  const char* windows[d.rows];
  UNROLL
  for (int row = 0; row < d.rows; ++row)
    windows[row] = window_at<s>(job.point(row, lane_index() % 16), job.column_group);
  const char* const weights = weights_of<s>(args, job.column_group);
  Sums<s> sums;
  UNROLL_BY(unrolled)
  for (int step = 0; step < whole_steps; ++step) add_depth_step<s, 2>(sums, windows, weights, step);
  if constexpr (d.units() % 2 == 1) add_depth_step<s, 1>(sums, windows, weights, whole_steps);
  return sums;
}

// Of a pointwise stage. Two column tiles of 16-bit sums lie just as the inputs of a product do.
// `inputs[row][2 * chunk + half of the points]` is a word of two channels.
template <int s, int words>
INLINE Sums<s> sums_from_registers(const KernelArgs& args, const u32 (&inputs)[Sums<s>::rows][words]) {
  constexpr StageDesign d = design.stages[s];
  static_assert(words == 2 * d.chunks);
  Sums<s> sums;
  UNROLL
  for (int step = 0; step < d.depth_steps(); ++step) {
    UNROLL
    for (int tile = 0; tile < d.column_tiles; ++tile) {
      const auto fragment = load_fragment<s>(weights_of<s>(args, 0), step, 0, tile);
      UNROLL
      for (int row = 0; row < d.rows; ++row) {
        2 * step + 1 < d.chunks ? multiply<2>(sums.of[row][tile], inputs[row] + 4 * step, fragment.words)
                                : multiply<1>(sums.of[row][tile], inputs[row] + 4 * step, fragment.words);
      }
    }
  }
  return sums;
}
