// The weights of each stage, as the fragments that its products take.
#pragma once

#include "variants/chain/tiled/stages.cuh"
#include "variants/common/weights.cuh"

// A place along the depth of a stage's product, within one row of the filter.
struct Depth {
  int unit, element;  // the chunk, and the value in it
};

// `channel` counts from first_channel_read().
template <int s>
INLINE Depth depth_of(int position_w, int channel) {
  constexpr StageDesign d = design.stages[s];
  constexpr int paired = d.chunks_read / 2 * 2;
  const int number = d.is_folded ? position_w * StageLayer<s>::c + channel : channel;
  const int tap = d.is_folded ? 0 : position_w, chunk = number / per_chunk;
  return {chunk < paired ? tap * paired + chunk : d.paired_units() + tap, number % per_chunk};
}

// Where a unit lies in a window. A folded stage has only one tap.
template <int s>
struct UnitPlace {
  int tap, chunk;

  INLINE explicit UnitPlace(int unit) {
    constexpr StageDesign d = design.stages[s];
    constexpr int paired = d.chunks_read / 2 * 2, divisor = larger(paired, 1);
    const bool is_paired = paired == d.chunks_read || unit < d.paired_units();
    tap = is_paired ? unit / divisor : unit - d.paired_units(), chunk = is_paired ? unit % divisor : paired;
  }

  INLINE int bytes() const {
    constexpr StageDesign d = design.stages[s];
    return chunk * d.plane_bytes + tap * d.w.spacing * chunk_bytes;
  }
};

template <int s>
INLINE const char* weights_of(const KernelArgs& args, int column_group) {
  constexpr StageDesign d = design.stages[s];
  return static_cast<const char*>(args.weights) + d.weights_start + column_group * d.group_bytes();
}

// The compiler loads fragments once for all jobs if it can, even where it then has to spill them.
template <int s>
INLINE const char* weights_for_job(const KernelArgs& args, int column_group) {
  const char* const weights = weights_of<s>(args, column_group) + lane_index() * 8;
  if constexpr (design.stages[s].holds_weights) return weights;
  const char* const hidden = kept(weights);
  ASSUME_GLOBAL(hidden);
  return hidden;
}

// This thread's words of one fragment.
template <int s>
INLINE Vector<float, 2> load_fragment(const char* weights, int depth_step, int position_h, int column_tile) {
  constexpr StageDesign d = design.stages[s];
  const int number = (depth_step * d.h.taps + position_h) * d.column_tiles + column_tile;
  return load_global<2>(reinterpret_cast<const float*>(weights + number * fragment_bytes));
}

template <int s>
INLINE float packed_weight(const KernelArgs& args, int column, int position_h, Depth depth) {
  constexpr StageDesign d = design.stages[s];
  constexpr int per_word = per_chunk / 4;
  const int fragment =
      (depth.unit / 2 * d.h.taps + position_h) * d.column_tiles + column / 8 % d.column_tiles;
  const int word = (column % 8 * 4 + depth.element / per_word) * 2 + depth.unit % 2;
  const char* const start = weights_of<s>(args, column / 8 / d.column_tiles) + fragment * fragment_bytes;
  return load_global<1>(reinterpret_cast<const In*>(start) + word * per_word + depth.element % per_word)[0];
}

template <int s>
INLINE float weight_to_pack(const KernelArgs& args, UIndex number) {
  using L = StageLayer<s>;
  constexpr StageDesign d = design.stages[s];
  constexpr int per_word = per_chunk / 4;
  const int in_word = take(number, per_word), half = take(number, 2), word = take(number, 4),
            in_tile = take(number, 8);
  const int column_tile = take(number, d.column_tiles), position_h = take(number, d.h.taps);
  const UnitPlace<s> place(2 * take(number, d.depth_steps()) + half);
  const int in_pixel = place.chunk * per_chunk + word * per_word + in_word;
  const Column<s> column((number * d.column_tiles + column_tile) * 8 + in_tile);
  const int position_w = d.is_folded ? in_pixel / L::c : place.tap;
  const int channel = d.is_folded ? in_pixel % L::c : first_channel_read<s>(number) + in_pixel;
  if (!column.exists || position_w >= d.w.taps || place.tap >= d.row_taps()) return 0;
  return source_weight<L>(args, column.channel, channel - column.channel / L::k_per_group * L::c_per_group, 0,
                          d.h.tap_at(column.phase_h, position_h), d.w.tap_at(column.phase_w, position_w));
}

template <int s = 0>
INLINE void pack_stage(const KernelArgs& args, int wanted) {
  constexpr StageDesign d = design.stages[s];
  if (s == wanted) {
    pack_weights<In>(args, d.column_groups * d.group_bytes() / sizeof(In),
                     [&](UIndex number) { return weight_to_pack<s>(args, number); });
  }
  if constexpr (s < last_stage) pack_stage<s + 1>(args, wanted);
}
