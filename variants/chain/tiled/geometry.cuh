// What chain.tiled's description works out for its kernel. Host and kernel share this file.
#pragma once

#include "variants/chain/common/stage_list.cuh"
#include "variants/common/sliding_window.cuh"

namespace convtune::chain {

// Of the weights for one product: two chunks of depth, by eight columns.
constexpr int fragment_bytes = 2 * chunk_bytes * 8;

// A stage is a matrix product whose rows are points of its grid, and whose columns are its phases and
// channels.
struct StageDesign {
  SlidingWindow h, w;
  Int points_h, points_w;  // that a block computes: all that the next stage reads

  // Its input lies in shared memory as [chunk, row, pixel], so the rows of an ldmatrix are adjacent.
  Flag in_registers;  // or else it is what the same warp has just computed
  Flag is_folded;     // each pixel then holds the channels of all taps of a filter's row
  Flag keeps_raw;     // the same planes follow once more, without the steps before the op, for a residual
  Int chunks, input_rows, pitch, plane_bytes, buffer_start;

  // A warp's job is `rows` products of 16 points, by `column_tiles` of 8 columns.
  Flag is_stacked;  // those products lie above each other and share their inputs, or else along one line
  Int rows, column_tiles, column_groups;
  // In a depthwise stage, and one with groups as small, eight columns read only their own eight channels.
  Flag is_diagonal;
  Int chunks_read;  // of each pixel, by one job

  Flag needs_watching;  // zeros fill its weights, or it takes three products for f32
  Flag holds_weights;   // in registers, from job to job
  Int weights_start;    // they lie as [column group, depth step, filter row, column tile, lane]
  // The columns of so many tiles are ordered so that each thread's are adjacent channels.
  Int interleaved_tiles;

  // The chunks under one row of the filter: each tap's pairs, and then the odd ones of all taps.
  constexpr Int row_taps() const { return is_folded ? 1 : w.taps; }
  constexpr Int paired_units() const { return row_taps() * (chunks_read / 2 * 2); }
  constexpr Int units() const { return row_taps() * chunks_read; }
  constexpr Int depth_steps() const { return (units() + 1) / 2; }
  constexpr Int group_bytes() const { return depth_steps() * h.taps * column_tiles * fragment_bytes; }
  constexpr Int bands() const { return (points_h + rows - 1) / rows; }
  // A line is cut into one piece for each product of a job. The last pieces move back, to end with the line.
  constexpr Int piece() const {
    const Int even = (points_w + 16 * rows - 1) / (16 * rows) * 16;
    return even < points_w ? even : points_w;
  }
  constexpr Int piece_start(Int row) const {
    return (row + 1) * piece() < points_w ? row * piece() : points_w - piece();
  }
  // The points of all jobs' first products.
  constexpr Int first_points() const { return is_stacked ? bands() * points_w : piece(); }
  constexpr Int point_jobs() const { return (first_points() + 15) / 16; }
  constexpr Int jobs() const { return point_jobs() * column_groups; }
  constexpr Int buffer_bytes() const { return in_registers ? 0 : (keeps_raw ? 2 : 1) * chunks * plane_bytes; }
};

struct ChainDesign {
  Int count;
  Int tiles_h, tiles_w;
  Int first_wave;     // the blocks that start together
  Flag copies_input;  // asynchronously, or else through registers
  Int weight_bytes;
  Int spare_start;
  StageDesign stages[most_listed_stages];
};

}  // namespace convtune::chain
