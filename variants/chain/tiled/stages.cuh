// The stages of the chain that the kernel is compiled for, and where a block and a warp are in each.
#pragma once

#include "device/kernel/warp.cuh"
#include "variants/chain/tiled/geometry.cuh"
#include "variants/common/layer.cuh"

using convtune::chain::ChainDesign;
using convtune::chain::ChainLayers;
using convtune::chain::chunk_bytes;
using convtune::chain::fragment_bytes;
using convtune::chain::StageDesign;

inline constexpr ChainDesign design = FROM_HOST(ChainDesign);
inline constexpr ChainLayers chain_layers = FROM_HOST(ChainLayers);
constexpr int last_stage = design.count - 1;
constexpr int per_chunk = chunk_bytes / sizeof(In);

// Here stages count from 0. NVRTC takes no variable template as a template's argument.
template <int s>
struct StageOf {
  static constexpr LayerSpec spec = chain_layers.stages[s];
  using Type = Layer<spec>;
};
template <int s>
using StageLayer = typename StageOf<s>::Type;

// The addresses of the operands of all stages' steps.
struct Operands {
  const void* at[larger(design.operand_count, 1)];
};

struct Point {
  int y, x;
};

// What one of a stage's columns gives.
template <int s>
struct Column {
  int channel, phase_h, phase_w;
  bool exists;

  INLINE explicit Column(u32 number) {
    constexpr StageDesign d = design.stages[s];
    constexpr u32 k = StageLayer<s>::k, phases = d.h.phases * d.w.phases;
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

  // As if the stage were a layer alone, for the shared load and store.
  template <int s>
  INLINE KernelArgs args_of() const {
    KernelArgs own{};
    own.input_start = own.input = args.input, own.output = args.output;
    UNROLL
    for (int key = 0; key < convtune::step_key_count; ++key) {
      constexpr StageDesign d = design.stages[s];
      if (d.operand_numbers[key] >= 0) own.operands[key] = operands.at[d.operand_numbers[key]];
    }
    own.add = own.operand(StepKey::add), own.residual = own.operand(StepKey::residual);
    own.bias = static_cast<const float*>(own.operand(StepKey::bias));
    own.scale = static_cast<const float*>(own.operand(StepKey::scale));
    own.slopes = static_cast<const float*>(own.operand(StepKey::act));
    return own;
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
