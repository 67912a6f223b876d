// What the description of a patch kernel works out for it. tile.cuh and columns.cuh define the words.
#pragma once

#include "variants/common/sliding_window.cuh"

namespace convtune::patch {

constexpr int strips_per_job = 16;

enum WeightHome { in_registers, in_shared, streamed };
enum Staging { unstaged, aligned_stage, ragged_stage };

struct Grid {
  Triple<SlidingWindow> windows;
  Triple<Int> tile;
  Flag joined_rows;  // the window does not tell rows apart, so they are one long row
  Flag joined_runs;  // a tile's rows of outputs are one run of memory
};

struct Columns {
  Int bundle_groups, bundle_inputs, bundle_outputs;
  Int phases;
  Flag phase_products;  // each product holds one phase
  Int slices_per_bundle, bundles_per_block, blocks;
  Int box_channels;  // of a block; 0 if its columns are not whole channels
};

struct Stores {
  Int points, columns;                          // of one store from a lane
  Int flush_width, stage_padding, stage_bytes;  // for a staged output
};

// How a variant brings inputs to the tensor cores.
struct InputPath {
  Triple<Int> patch;
  Int patch_bytes;
  Int load_width;  // elements
  Flag asynchronous;
  Int passes, pass_steps;
  Flag has_zero_weights;  // that pad the real ones, and meet real inputs
};

struct Occupancy {
  Int shared_bytes;
  Int blocks_per_sm;
  Flag persistent;  // whether a block may get a second tile
};

// In the words of folded.cu. Leads are in elements.
struct FoldedLines {
  Int run_words, run_lead, line_lead, line_pieces, line_words;
};

// The part of patch.shifted's reduction that is unrolled.
struct Pass {
  Int rows, taps, chunks;
  constexpr Int steps() const { return rows * taps * ((chunks + 1) / 2); }
};

struct ShiftedPatch {
  Int bundle_chunks;  // a bundle's channels are padded with zeros to whole chunks of 16 bytes
  Pass pass;
  Flag unrolled;    // all passes are
  Int common_step;  // divides both the step and the spacing of the row's window
  Int pixel_pitch, strip_padding, row_pitch, plane_pitch;  // bytes
  Int load_registers;
};

}  // namespace convtune::patch
