// The stages of the chain that the kernel is compiled for, and where a block and a warp are in each.
#pragma once

#include "device/kernel/warp.cuh"
#include "variants/chain/common/stages.cuh"
#include "variants/chain/tiled/geometry.cuh"

using convtune::chain::ChainDesign;
using convtune::chain::fragment_bytes;
using convtune::chain::StageDesign;

inline constexpr ChainDesign design = FROM_HOST(ChainDesign);

// What one of a stage's columns gives.
template <int s>
struct Column {
  int channel, phase_h, phase_w;
  bool exists;

  INLINE explicit Column(u32 number) {
    constexpr StageDesign d = design.stages[s];
    constexpr u32 k = StageLayer<s>::k, phases = d.h.phases * d.w.phases;
    constexpr u32 tiles = d.interleaved_tiles;
    if constexpr (tiles > 1)
      number =
          number / (8 * tiles) * 8 * tiles + (number % 8 / 2 * tiles + number / 8 % tiles) * 2 + number % 2;
    const u32 phase = phases == 1 ? 0 : number / k;
    channel = number - phase * k, phase_h = phase / d.w.phases, phase_w = phase % d.w.phases;
    exists = number < k * phases;
  }
};

// The first channel that a group of columns reads.
template <int s>
INLINE int first_channel_read(int column_group) {
  return design.stages[s].is_diagonal ? column_group * 8 : 0;
}

// A block's share of the chain.
struct Tile {
  const KernelArgs& args;
  const Operands& operands;
  Index item;
  Point first_of_last_stage;

  template <int s>
  INLINE Point first_point() const {
    if constexpr (s == last_stage) {
      return first_of_last_stage;
    } else {
      constexpr StageDesign next = design.stages[s + 1];
      const Point there = first_point<s + 1>();
      return {next.h.first_input(there.y), next.w.first_input(there.x)};
    }
  }

  template <int s>
  INLINE KernelArgs args_of() const {
    return stage_args<s>(args, operands);
  }
};

// One of a job's points, counted from the tile's first.
struct JobPoint : Point {
  bool is_own;  // else it stands in for one beyond the tile, or another job has it
};

// A warp's share of stage s, and of the stages that take its values in registers.
template <int s>
struct Job {
  int point_job, column_group;

  INLINE explicit Job(int number) {
    constexpr int groups = design.stages[s].column_groups;
    point_job = number / groups, column_group = number % groups;
  }

  // Of the 16 in one of its products.
  INLINE JobPoint point(int row, int which) const {
    constexpr StageDesign d = design.stages[s];
    constexpr u32 count = (d.is_stacked ? d.bands() : d.points_h) * d.points_w;
    const u32 number = (d.is_stacked ? point_job : point_job * d.rows + row) * 16 + which;
    const u32 within = smaller(number, count - 1);
    const int line = within / d.points_w, x = within % d.points_w;
    if constexpr (!d.is_stacked) return {{line, x}, number < count};
    // The last band moves up, so that it reads nothing beyond the buffer.
    const int y = smaller(line * d.rows, d.points_h - d.rows) + row;
    return {{y, x}, number < count && (d.points_h % d.rows == 0 || y >= line * d.rows)};
  }
};

// A job's sums, as the tensor cores leave them: [row][column tile][2 * half of the points + column].
template <int s>
struct Sums {
  static constexpr int rows = design.stages[s].rows, column_tiles = design.stages[s].column_tiles;
  float of[rows][column_tiles][4] = {};
};

// The first of this thread's two columns in a tile of a job.
template <int s>
INLINE int column_of(int column_group, int column_tile) {
  return (column_group * Sums<s>::column_tiles + column_tile) * 8 + lane_index() % 4 * 2;
}

// A sum may start from its bias where a 16-bit result hides that later additions are rounded at its
// magnitude.
template <int s>
constexpr bool starts_from_bias = comes_first<StepKey::bias, StageLayer<s>> &&
                                  sizeof(typename StageLayer<s>::Out) == 2 && !design.stages[s].needs_watching
                                  && design.stages[s].h.phases * design.stages[s].w.phases == 1;

// What is left to do of N adjacent channels, once their sums are there.
template <int s, int N>
INLINE auto epilogue_of(const Tile& tile, int channel) {
  Epilogue<N, StageLayer<s>> epilogue(tile.args_of<s>(), channel);
  if constexpr (starts_from_bias<s>) {
    UNROLL
    for (u32& word : epilogue.vectors[vector_number<StepKey::bias>].words)
      word = __float_as_uint(-0.0f);  // unlike +0, the compiler drops its addition
  }
  return epilogue;
}

template <int s>
INLINE Sums<s> first_sums(const Tile& tile, int column_group) {
  Sums<s> sums;
  if constexpr (starts_from_bias<s>) {
    UNROLL
    for (int column_tile = 0; column_tile < sums.column_tiles; ++column_tile) {
      const Epilogue<2, StageLayer<s>> epilogue(tile.args_of<s>(),
                                                Column<s>(column_of<s>(column_group, column_tile)).channel);
      UNROLL
      for (int i = 0; i < 4 * sums.rows; ++i)
        sums.of[i / 4][column_tile][i % 4] = epilogue.vectors[vector_number<StepKey::bias>][i % 2];
    }
  }
  return sums;
}
