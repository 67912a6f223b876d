// What chain.depthwise's description works out for its kernel. Host and kernel share this file.
#pragma once

#include "variants/chain/common/stage_list.cuh"
#include "variants/common/sliding_window.cuh"

namespace convtune::chain {

// A pointwise stage's columns come in groups, each of two products. A depth step takes 16 channels.
constexpr int group_columns = 16, step_depth = 16;
constexpr int group_step_bytes = group_columns * step_depth * 2;
// A sum and a sum of squares, in double.
constexpr int totals_bytes = 16;
constexpr int moments_threads = 128;

// An array in shared memory.
struct Region {
  Int start, pitch;  // in bytes; the pitch is from one pixel to the next
};

// A pointwise stage. A warp's job is `rows` products of 16 pixels, by `job_groups` groups of columns.
struct Pointwise {
  Flag exists;
  Int pixels, chunks, groups;  // a block's; `chunks` is the depth
  Int rows, job_groups;
  Region input;
  Int weights_start, shared_weights_start;  // they lie as [slice, group, depth step, lane]

  constexpr Int steps() const { return (chunks + 1) / 2; }
  constexpr Int slice_bytes() const { return groups * steps() * group_step_bytes; }
  constexpr bool holds_inputs() const { return job_groups > 1 && rows * chunks <= 16; }  // in registers
  constexpr Int row_jobs() const { return (pixels + 16 * rows - 1) / (16 * rows); }
  constexpr Int group_jobs() const { return (groups + job_groups - 1) / job_groups; }
};

struct DepthwiseChain {
  SlidingWindow h, w;  // of the depthwise stage
  Int tiles_h, tiles_w;
  Int slices, slice;  // a block has so many of that stage's channels

  // That stage's input under the tile, with its padding. At most `image_rows` by `image_columns` are none.
  Int input_rows, input_columns, image_rows, image_columns;
  Region hidden;
  Int weights_start, shared_weights_start;  // they lie as [slice, tap, channel]
  Int vectors_start;                        // of the first two stages, as [stage, vector, channel]

  Region filtered;  // its output, where a stage follows

  Pointwise expand, project;
  Int norm_lanes;  // that share a pixel; 0 without a norm
  Region sums;     // of the projection, or each patch's totals for the moments

  constexpr Int cluster() const { return project.exists || norm_lanes > 0 ? slices : 1; }
  constexpr Int slice_bytes() const { return h.taps * w.taps * slice * 2; }
};

}  // namespace convtune::chain
