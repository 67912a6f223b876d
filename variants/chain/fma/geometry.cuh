// What chain.fma's description works out for its kernel. Host and kernel share this file.
#pragma once

#include "variants/chain/common/stage_list.cuh"
#include "variants/common/sliding_window.cuh"

namespace convtune::chain {

// A unit of terms is `depth` channels of one tap. These count units along the axes of a window.
struct Units {
  Int h, w, pieces;

  constexpr Int count() const { return h * w * pieces; }
};

// A thread has at most one job in a stage: `points` points in a line, by `width` channels of one phase.
// Adjacent lanes share the terms of such a job. All that a lane reads then lies at constant distances from
// its first.
struct FmaStage {
  SlidingWindow h, w;
  Int points_h, points_w;   // that a block computes: all that the next stage reads
  Int pitch, buffer_start;  // of its input in shared memory: the words from one pixel to the next, and bytes

  Int depth, width, column_groups, points;
  Units lanes, steps;  // along each axis, their product is the window's units
  Int split;           // the lanes, and idle ones up to a power of two
  // They lie as [step, vector, column group, lane], and a step's vectors as [channel, column].
  Int weights_start;

  constexpr Int input_rows() const { return h.inputs_under(points_h); }
  constexpr Int input_columns() const { return w.inputs_under(points_w); }
  // A job's points lie along the longer axis. The last band of them moves back, to end with the tile.
  constexpr bool runs_down() const { return points_h >= points_w; }
  constexpr Int length() const { return runs_down() ? points_h : points_w; }
  constexpr Int lines() const { return runs_down() ? points_w : points_h; }
  constexpr Int bands() const { return (length() + points - 1) / points; }
  constexpr Int threads() const { return column_groups * bands() * lines() * split; }
  constexpr Int own_weights() const { return steps.count() * depth * width; }
  constexpr Int weights() const { return column_groups * lanes.count() * own_weights(); }
  constexpr Int weight_vector() const { return depth * width < 4 ? depth * width : 4; }

  // The lanes share out the sums that they have added up. Each gets some channels of some points.
  constexpr Int own_sums() const { return points * width > split ? points * width / split : 1; }
  constexpr Int own_channels() const { return own_sums() < width ? own_sums() : width; }
  constexpr Int own_points() const { return own_sums() / own_channels(); }
};

struct FmaChain {
  Int tiles_h, tiles_w;
  Int shared_bytes;
  FmaStage stages[most_listed_stages];
};

}  // namespace convtune::chain
