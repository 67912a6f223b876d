// What the descriptions of the reduce variants work out for their kernels.
#pragma once

#include "variants/common/from_host.cuh"

namespace convtune::reduce {

// `size` adjacent outputs and the window of inputs that they read. A transposed layer's tiles start on a
// stride phase, so `size` is a multiple of the stride, and the first tile starts `shift` before the output.
struct Tile {
  Int size = 1, shift = 0;
  Int window = 0;  // 0 for a single output at any phase, which finds its own terms
  Int halo = 0;    // inputs of a transposed layer before the tile's own that reach into it
  Int advance = 0, origin = 0;

  template <class Number>
  constexpr Number count(const Number& outputs) const {
    return (outputs + (shift + size - 1)) / size;
  }
  template <class Number>
  constexpr Number first_output(Number tile) const {
    return tile * size - shift;
  }
  template <class Number>
  constexpr Number first_input(Number tile) const {
    return tile * advance + origin;
  }
};

struct ThreadGeometry {
  Tile rows, columns;
  Triple<Int> unroll;
};

// tiled.cu defines the words.
struct TiledGeometry {
  Tile rows, columns;
  Int threads = 0, steps = 0, live_rows = 0, column_run = 0, unroll_w = 0;
  Flag contiguous = false;
  Int piece = 0, alignment = 0, pitch = 0, stage_elements = 0, shared_bytes = 0;
};

// The threads of one output divide its filter rows first, then the terms within a row.
struct WarpGeometry {
  Int row_parts, column_parts;
  Int passes, steps;  // over the rows, and within one
};

}  // namespace convtune::reduce
