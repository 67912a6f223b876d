// What the description of direct.fma works out for its kernel. window.cuh and fma_work.cuh define the words.
#pragma once

#include "variants/common/from_host.cuh"

namespace convtune::direct {

// `size` adjacent cells, whose terms are taken `chunk` at a time. The inputs of a chunk are held in `slots`
// registers. A thread has one phase, or, with `all_phases`, every phase and the whole filter as its chunk.
struct WindowShape {
  Int size, chunk, chunks, slots;
  Flag dense;  // cells share slots where their inputs overlap; otherwise each cell and term has its own
  Flag all_phases;
  Int own_phases, phase_groups;

  constexpr Int outputs() const { return size * own_phases; }  // of a thread
  template <class Number>
  constexpr Number tiles(const Number& extent) const {
    return (extent + (outputs() * phase_groups - 1)) / (outputs() * phase_groups);
  }
};

struct FmaGeometry {
  WindowShape d, h, w;
  Int banks, filter_threads, pixel_threads, threads, blocks_per_sm;
  Flag pixels_first, planar_output;
  Int sums, run, row_vector;
  Int steps, depth;  // a thread's, and those in flight
  Int piece, row_pieces;
  Int block_weights;
  Int sums_pitch, shared_bytes;

  constexpr Int bank_blocks() const { return (banks + filter_threads - 1) / filter_threads; }
};

}  // namespace convtune::direct
