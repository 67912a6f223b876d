// How one config divides a layer among blocks, warps and lanes. tile.cuh and columns.cuh define the words.
#pragma once

#include "variants/common/sized_window.h"
#include "variants/patch/geometry.cuh"
#include "variants/variant.h"

namespace convtune::patch {

constexpr int warp_size = 32;

// The axes along which a deconv's grid may be shifted. A shifted row starts off its natural alignment.
enum ShiftedAxes { no_axes, slow_axes, all_axes };

struct Params {
  int strip;         // adjacent points that a lane computes
  int columns;       // of a warp
  int column_warps;  // warps that share pixels
  int pixel_warps;   // warps that share columns
  int jobs;          // of a warp in a tile
  int weights;       // a WeightHome
  int stages;        // patches in hand or on their way
  int staged;        // a Staging
  int shift;         // a ShiftedAxes
};

using Box = Triple<int64_t>;

struct Design {
  const Target& target;
  Params params;
  Triple<SizedWindow> windows{};
  bool joined_rows = false;
  Columns columns{};
  Box tile{};
  int64_t tiles = 0;
  Stores stores{};

  const Problem& problem() const { return target.problem; }
  const SizedWindow& row() const { return windows.w; }
  bool fixed() const { return target.sizing == Sizing::fixed; }
  int64_t in_size() const { return size_of(problem().input().type); }
  int64_t out_size() const { return size_of(problem().output().type); }
  int64_t products() const { return params.columns / 8; }
  int64_t warps() const { return params.column_warps * params.pixel_warps; }
  int64_t strips_per_row() const { return tile.w / params.strip; }
  int64_t jobs_per_tile() const { return ceil_div(tile.volume() / params.strip, strips_per_job); }
  int64_t stores_per_job() const { return 4 * params.strip * products() / (stores.points * stores.columns); }
  Box patch() const {
    return {windows.d.inputs_under(tile.d), windows.h.inputs_under(tile.h), row().inputs_under(tile.w)};
  }
  Box box() const { return {tile.d * windows.d.phases, tile.h * windows.h.phases, tile.w * row().phases}; }

  // Whether a tile spans the output's width.
  bool spans_rows() const { return fixed() && tile.w >= row().points(); }
  // Whether nothing lies between the output's pixels, and between its rows.
  bool joins_pixels() const { return target.is_contiguous(Like::output, Dim::w, Dim::channel); }
  bool joins_runs() const { return spans_rows() && target.is_contiguous(Like::output, Dim::h, Dim::w); }
  // As the Target's, for rows that may be joined.
  int64_t in_row_factor() const { return fixed() ? row().in : target.in_row_factor(); }
  int64_t out_row_factor() const { return fixed() ? row().out : target.out_row_factor(); }
  // What the first input of every tile's window, before padding, is a multiple of; 0 for everything.
  int64_t tile_alignment() const { return spans_rows() ? 0 : tile.w * row().step; }
};

}  // namespace convtune::patch
