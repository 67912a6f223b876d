// What chain.fma's description works out for its kernel. Host and kernel share this file.
#pragma once

#include "variants/chain/common/stage_list.cuh"
#include "variants/common/sliding_window.cuh"

namespace convtune::chain {

// A thread's job is `points` points, by `width` channels of one phase. So many adjacent lanes as `split`
// share the terms of such a job.
struct FmaStage {
  SlidingWindow h, w;
  Int points_h, points_w;   // that a block computes: all that the next stage reads
  Int pitch, buffer_start;  // of its input in shared memory: the words from one pixel to the next, and bytes

  Int depth, pieces;  // a unit of terms is `depth` channels of one tap. A group's channels make so many
  Int width, column_groups;
  Int points, split;
  Int weights_start;  // they lie as [column group, unit, channel of the unit, column]

  constexpr Int input_rows() const { return h.inputs_under(points_h); }
  constexpr Int input_columns() const { return w.inputs_under(points_w); }
  constexpr Int units() const { return h.taps * w.taps * pieces; }
  constexpr Int point_groups() const { return (points_h * points_w + points - 1) / points; }
  constexpr Int threads() const { return column_groups * point_groups() * split; }
  constexpr Int weights() const { return column_groups * units() * depth * width; }
};

struct FmaChain {
  Int tiles_h, tiles_w;
  Int weight_bytes, spare_start;
  FmaStage stages[most_listed_stages];
};

}  // namespace convtune::chain
