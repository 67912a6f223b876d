// What becomes of a job's sums: the next stage's input, or the chain's output.
#pragma once

#include "variants/chain/tiled/products.cuh"
#include "variants/common/epilogue.cuh"
#include "variants/common/input.cuh"

// Takes the sums of two adjacent channels to what the next stage multiplies, rounded as between two layers.
template <int s>
class Handover {
 public:
  INLINE Handover(const Tile& tile, int channel)
      : channel_(channel), epilogue_(tile.args_of<s>(), channel), prologue_([&]<StepKey key>() {
          const float* const values = vector_of<key>(tile.args_of<s + 1>()) + channel;
          const float pair[]{load_global<1>(values, exists(0))[0], load_global<1>(values + 1, exists(1))[0]};
          return Vector<float, 2>::from(pair);
        }) {}

  INLINE Vector<In, 2> operator()(const float* sums) const {
    float values[]{epilogue_.apply(0, sums[0]), epilogue_.apply(1, sums[1])};
    if constexpr (!StageLayer<s + 1>::plain_input) {
      const auto stored = Vector<In, 2>::from(values);
      values[0] = prologue_.apply(0, stored[0]), values[1] = prologue_.apply(1, stored[1]);
    }
    // A channel that only fills a chunk meets weights of zero, so it must not be Inf or NaN.
    values[0] = exists(0) ? values[0] : 0.0f, values[1] = exists(1) ? values[1] : 0.0f;
    return Vector<In, 2>::from(values);
  }

 private:
  INLINE bool exists(int i) const { return channel_ + i < StageLayer<s>::k; }

  int channel_;
  Epilogue<2, StageLayer<s>> epilogue_;
  Prologue<2, StageLayer<s + 1>> prologue_;
};

// Beyond the image it stores zeros, which are the next stage's padding.
template <int s, int head>
INLINE void store_for_next_stage(const Tile& tile, const Job<head>& job, const Sums<s>& sums) {
  constexpr StageDesign next = design.stages[s + 1];
  const Dims size = sizes_of<StageLayer<s>>(tile.args).out;
  const Point first = tile.first_point<s>();
  UNROLL
  for (int column_tile = 0; column_tile < sums.column_tiles; ++column_tile) {
    const u32 channel = column_of<s>(job.column_group, column_tile);
    const Handover<s> handover(tile, channel);
    In* const plane =
        shared_memory<In>(next.buffer_start + channel / per_chunk * next.plane_bytes) + channel % per_chunk;
    UNROLL
    for (int i = 0; i < 2 * sums.rows; ++i) {
      const JobPoint point = job.point(i / 2, lane_index() / 4 + i % 2 * 8);
      const bool is_in_image = inside(first.y + point.y, size.h) && inside(first.x + point.x, size.w);
      Vector<In, 2> values = handover(sums.of[i / 2][column_tile] + i % 2 * 2);
      UNROLL
      for (u32& word : values.words) word = is_in_image ? word : 0;
      if (point.is_own && channel < next.chunks * per_chunk)
        store_shared(plane + (point.y * next.pitch + point.x) * per_chunk, values);
    }
  }
}

// Where the vectors after the op have a column's values.
template <int s>
INLINE int written_channel(const Column<s>& column) {
  constexpr StageDesign d = design.stages[s];
  if constexpr (!StageLayer<s>::spec.shuffles) return column.channel;
  constexpr Triple<int> factor = StageLayer<s>::stride;
  return (column.channel * factor.h + floor_mod(column.phase_h - d.h.shift, factor.h)) * factor.w +
         floor_mod(column.phase_w - d.w.shift, factor.w);
}

template <int s, int head>
INLINE void store_chain_outputs(const Tile& tile, const Job<head>& job, const Sums<s>& sums) {
  using L = StageLayer<s>;
  constexpr StageDesign d = design.stages[s];
  constexpr int width = L::k % 2 == 0 && L::out_layout == Layout::nhwc && !L::spec.shuffles ? 2 : 1;
  const KernelArgs args = tile.args_of<s>();
  const Sizes sizes = sizes_of<L>(args);
  const Strides strides = output_strides<L>(sizes);
  const Point first = tile.first_point<s>();
  UNROLL
  for (int own = 0; own < 2 * sums.column_tiles; own += width) {
    const Column<s> column(column_of<s>(job.column_group, own / 2) + own % 2);
    const Epilogue<width, L> epilogue(args, written_channel(column));
    UNROLL
    for (int i = 0; i < 2 * sums.rows; ++i) {
      const JobPoint point = job.point(i / 2, lane_index() / 4 + i % 2 * 8);
      const int y = d.h.output_at(first.y + point.y, column.phase_h),
                x = d.w.output_at(first.x + point.x, column.phase_w);
      if (!point.is_own || !column.exists || !inside(y, sizes.out.h) || !inside(x, sizes.out.w)) continue;
      store_outputs<width>(args, strides.pixel(tile.item, 0, y, x) + column.channel * strides.channel,
                           sums.of[i / 2][own / 2] + i % 2 * 2 + own % 2, epilogue);
    }
  }
}

// `head` is the stage whose job it is. Those after it, up to s, have taken their inputs in registers.
template <int s, int head>
INLINE void pass_on(const Tile& tile, const Job<head>& job, const Sums<s>& sums) {
  if constexpr (s == last_stage) {
    store_chain_outputs(tile, job, sums);
  } else if constexpr (!design.stages[s + 1].in_registers) {
    store_for_next_stage(tile, job, sums);
  } else {
    u32 inputs[Sums<s>::rows][2 * Sums<s>::column_tiles];
    UNROLL
    for (int column_tile = 0; column_tile < sums.column_tiles; ++column_tile) {
      const Handover<s> handover(tile, column_of<s>(0, column_tile));
      UNROLL
      for (int i = 0; i < 2 * sums.rows; ++i)
        inputs[i / 2][2 * column_tile + i % 2] = handover(sums.of[i / 2][column_tile] + i % 2 * 2).words[0];
    }
    pass_on(tile, job, sums_from_registers<s + 1>(tile.args, inputs));
  }
}
