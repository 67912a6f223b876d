// The stages of the chain that the kernel is compiled for, and where a block and a warp are in each.
#pragma once

#include "device/kernel/tensor_core.cuh"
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

using Tile = TileOf<design>;

// The points that have the same place in each of a job's products.
template <int s>
struct JobPoints {
  Point first;   // counted from the tile's first
  int repeated;  // the leading ones that the job above has too
  bool exist;    // else they stand in for some beyond the tile

  // From the first, a constant.
  static INLINE constexpr Point distance(int row) {
    constexpr StageDesign d = design.stages[s];
    return d.is_stacked ? Point{row, 0} : Point{0, d.piece_start(row)};
  }
  INLINE Point at(int row) const { return {first.y + distance(row).y, first.x + distance(row).x}; }
  INLINE bool is_own(int row) const {
    constexpr StageDesign d = design.stages[s];
    if constexpr (d.is_stacked) return exist && (d.points_h % d.rows == 0 || row >= repeated);
    return exist && (distance(row).x == row * d.piece() || at(row).x >= row * d.piece());
  }
};

// A warp's share of stage s, and of the stages that take its values in registers.
template <int s>
struct Job {
  int point_job, column_group;

  INLINE explicit Job(u32 number) {
    constexpr u32 groups = design.stages[s].column_groups;
    point_job = number / groups, column_group = number % groups;
  }

  // `which` is of the 16 in a product.
  INLINE JobPoints<s> points(int which) const {
    constexpr StageDesign d = design.stages[s];
    constexpr u32 count = d.first_points();
    const u32 number = point_job * 16 + which, within = count % 16 == 0 ? number : smaller(number, count - 1);
    const int band = d.is_stacked ? within / d.points_w : 0, x = within - band * d.points_w;
    // The last band moves up, so that it reads nothing beyond the buffer.
    const int y = d.is_stacked ? smaller(band * d.rows, d.points_h - d.rows) : 0;
    return {{y, x}, band * d.rows - y, count % 16 == 0 || number < count};
  }

  // Those whose sums this thread has, in one half of each product.
  INLINE JobPoints<s> own_points(int half) const { return points(lane_index() / 4 + half * 8); }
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

template <int s>
constexpr bool starts_from_bias = may_start_from_bias<StageLayer<s>> && !design.stages[s].needs_watching &&
                                  design.stages[s].h.phases * design.stages[s].w.phases == 1;

// What is left to do of N adjacent channels, once their sums are there.
template <int s, int N>
INLINE auto epilogue_of(const Tile& tile, int channel) {
  const Epilogue<N, StageLayer<s>> epilogue(tile.args_of<s>(), channel);
  return starts_from_bias<s> ? without_bias(epilogue) : epilogue;
}

template <int s>
INLINE Sums<s> first_sums(const Tile& tile, int column_group) {
  Sums<s> sums;
  if constexpr (starts_from_bias<s>) {
    UNROLL
    for (int column_tile = 0; column_tile < sums.column_tiles; ++column_tile) {
      const Epilogue<2, StageLayer<s>> epilogue(tile.args_of<s>(),
                                                Column<s>(column_of<s>(column_group, column_tile)).channel);
      // As four registers of their own, a product can read them in place of its sums.
      const auto& pair = epilogue.vectors[vector_number<StepKey::bias>];
      const Vector<float, 4> bias{pair.words[0], pair.words[1], copy_once(pair.words[0]),
                                  copy_once(pair.words[1])};
      UNROLL
      for (int i = 0; i < 4 * sums.rows; ++i) sums.of[i / 4][column_tile][i % 4] = bias[i % 4];
    }
  }
  return sums;
}
