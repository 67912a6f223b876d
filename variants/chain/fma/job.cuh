// A thread's job in a stage: where its inputs, weights and outputs lie.
#pragma once

#include "device/kernel/warp.cuh"
#include "variants/chain/common/stages.cuh"
#include "variants/chain/fma/geometry.cuh"
#include "variants/common/input.cuh"
#include "variants/common/weights.cuh"

using convtune::chain::FmaChain;
using convtune::chain::FmaStage;

inline constexpr FmaChain design = FROM_HOST(FmaChain);
using Tile = TileOf<design>;

// In words, within the stage's buffer.
template <int s>
INLINE constexpr int input_offset(Point pixel, int channel = 0) {
  constexpr FmaStage d = design.stages[s];
  return (pixel.y * d.input_columns() + pixel.x) * d.pitch + channel;
}

template <int s>
INLINE float* buffer_of() {
  constexpr int start = design.stages[s].buffer_start;
  return shared_memory<float>(start);
}

template <int s>
struct ColumnGroup {
  int channel, phase_h, phase_w;

  INLINE explicit ColumnGroup(int number) {
    constexpr FmaStage d = design.stages[s];
    const bool has_phases = d.h.phases * d.w.phases > 1;
    channel = (has_phases ? take_small(number, StageLayer<s>::k / d.width) : number) * d.width;
    phase_w = has_phases ? take_small(number, d.w.phases) : 0, phase_h = has_phases ? number : 0;
  }
};

template <int s>
struct Unit {
  int channel, y, x;  // in the group, and in the window

  static INLINE Unit of_lane(int lane) {
    constexpr FmaStage d = design.stages[s];
    const int piece = take_small(lane, d.lanes.pieces), x = take_small(lane, d.lanes.w);
    return {piece * d.depth, d.lanes.h > 1 ? lane : 0, x};
  }
  // From the lane's first.
  static INLINE constexpr Unit of_step(int step) {
    constexpr FmaStage d = design.stages[s];
    const int tap = step / d.steps.pieces;
    return {step % d.steps.pieces * d.lanes.pieces * d.depth, tap / d.steps.w, tap % d.steps.w};
  }
  INLINE Unit operator+(const Unit& other) const {
    return {channel + other.channel, y + other.y, x + other.x};
  }

  INLINE constexpr int offset() const {
    constexpr FmaStage d = design.stages[s];
    return input_offset<s>({y * d.h.spacing, x * d.w.spacing}, channel);
  }
  INLINE Triple<int> tap(const ColumnGroup<s>& columns) const {
    constexpr FmaStage d = design.stages[s];
    return {0, d.h.tap_at(columns.phase_h, y), d.w.tap_at(columns.phase_w, x)};
  }
};

// It depends on no data, so a thread works out those of all stages before its input is there.
template <int s>
struct Job {
  using L = StageLayer<s>;

  int first_input, first_weight;
  u64 taps = 0;  // a bit for each of its steps' taps that the phase has. An idle lane has none
  // Of the sums that it finishes:
  int first_channel;
  Index first_result;         // in the next buffer, or in the output
  u32 own = 0, in_image = 0;  // a bit for each point

  // A thread beyond the stage's repeats the last job, since all lanes must take part in a shuffle.
  INLINE explicit Job(const Tile& tile) {
    constexpr FmaStage d = design.stages[s];
    constexpr int sharers = d.split * d.own_sums() / (d.points * d.width);
    int rest = smaller(threadIdx.x / d.split, d.threads() / d.split - 1u);
    const int lane = threadIdx.x % d.split, line = take_small(rest, d.lines()),
              band = take_small(rest, d.bands());
    const int start =
        d.length() % d.points == 0 ? band * d.points : smaller(band * d.points, d.length() - d.points);
    const ColumnGroup<s> columns(rest);
    const Point first = point_at(start, line);
    const auto unit = Unit<s>::of_lane(lane);
    first_input =
        kept(unit.offset() +
             input_offset<s>({first.y * d.h.step, first.x * d.w.step},
                             L::groups > 1 ? columns.channel / L::k_per_group * L::c_per_group : 0));
    first_weight = kept((rest * d.lanes.count() + smaller(lane, d.lanes.count() - 1)) * d.weight_vector());
    UNROLL
    for (int tap = 0; tap < (L::transposed ? d.steps.h * d.steps.w : 1); ++tap) {
      const bool exists =
          !L::transposed || is_weight<L>(0, 0, (unit + Unit<s>::of_step(tap * d.steps.pieces)).tap(columns));
      taps |= u64{exists && lane < d.lanes.count()} << tap;
    }

    const u32 first_sum = lane / u32{sharers} * d.own_sums();
    const int channel = columns.channel + first_sum % d.width, first_own = start + first_sum / d.width;
    const Point point = point_at(first_own, line), corner = tile.first_point<s>();
    const int y = d.h.output_at(corner.y + point.y, columns.phase_h),
              x = d.w.output_at(corner.x + point.x, columns.phase_w);
    const Sizes sizes = sizes_of<L>(tile.args);
    UNROLL
    for (int i = 0; i < d.own_points(); ++i) {
      const Point further = point_at(i, 0);
      own |= u32{threadIdx.x < d.threads() && lane % sharers == 0 && first_own + i >= band * d.points} << i;
      in_image |= u32{inside(y + further.y * d.h.phases, sizes.out.h) &&
                      inside(x + further.x * d.w.phases, sizes.out.w)}
                  << i;
    }
    first_channel =
        kept(written_channel<L>(channel, columns.phase_h - d.h.shift, columns.phase_w - d.w.shift));
    if constexpr (s < last_stage) {
      first_result = kept(input_offset<s + 1>(point, channel));
    } else {
      const Strides strides = output_strides<L>(sizes);
      first_result = kept(strides.pixel(tile.item, 0, y, x) + channel * strides.channel);
    }
    own = kept(own), in_image = kept(in_image);
    if constexpr (L::transposed) taps = kept(taps);
  }

  static INLINE constexpr Point point_at(int along, int line) {
    constexpr bool runs_down = design.stages[s].runs_down();
    return runs_down ? Point{along, line} : Point{line, along};
  }
  static INLINE bool is_for_this_warp() {
    constexpr int warps = ceil_div(design.stages[s].threads(), warp_size);
    return warps == config::threads / warp_size || warp_index() < warps;
  }
};

// Those of stage s and all later ones.
template <int s>
struct Jobs {
  Job<s> first;
  Jobs<s + 1> later;

  INLINE explicit Jobs(const Tile& tile) : first(tile), later(tile) {}
};
template <>
struct Jobs<last_stage + 1> {
  INLINE explicit Jobs(const Tile& /*tile*/) {}
};
