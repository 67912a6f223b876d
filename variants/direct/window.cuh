// One axis of a thread's tile in a direct convolution.
//
// Outputs are counted in cells. In a forward layer a cell is one output. In a transposed layer it is `stride`
// adjacent outputs, its phases, each of which is a convolution at stride 1 with its own share of the taps.
#pragma once

#include "variants/common/terms.cuh"
#include "variants/direct/geometry.cuh"

using convtune::direct::WindowShape;

template <class Axis, WindowShape shape>
struct Window {
  static constexpr int size = shape.size, chunk = shape.chunk, chunks = shape.chunks, slots = shape.slots;
  static constexpr int phase_groups = shape.phase_groups, outputs = shape.outputs();
  static constexpr bool all_phases = shape.all_phases, dense = shape.dense;
  static constexpr int cell_outputs = layer::transposed ? Axis::stride : 1;
  static constexpr int cell_inputs = layer::transposed ? 1 : Axis::stride;
  // The terms that lie within the filter in every chunk and phase.
  static constexpr int sure_terms =
      (Axis::tap_step < cell_outputs ? 0 : Axis::filter / Axis::tap_step) - (chunks - 1) * chunk;

  // Where a chunk's term reads, from the origin, for the first cell.
  static INLINE constexpr int offset(int term) {
    return all_phases ? -floor_div(term * Axis::dilation - Axis::pad, Axis::stride) : term * Axis::input_step;
  }
  // The thread's output that a cell's term goes to.
  static INLINE constexpr int target(int cell, int term) {
    return all_phases ? cell * cell_outputs + floor_mod(term * Axis::dilation - Axis::pad, Axis::stride)
                      : cell;
  }

  static constexpr int lowest = smaller(offset(0), offset(chunk - 1));
  static INLINE constexpr int slot(int cell, int term) {
    return dense ? cell * cell_inputs + offset(term) - lowest : term * size + cell;
  }
  static INLINE constexpr int position(int slot) {
    return dense ? lowest + slot : slot % size * cell_inputs + offset(slot / size);
  }

  Index tile;
  int phase;

  INLINE Index origin(int chunk_number) const {
    return tile * (size * cell_inputs) + (all_phases ? 0 : Terms<Axis>(phase).input(chunk_number * chunk));
  }
  // May lie beyond the filter.
  INLINE int tap(int chunk_number, int term) const {
    return all_phases ? term : Terms<Axis>(phase).tap(chunk_number * chunk + term);
  }
  static INLINE constexpr bool is_sure(int term) { return all_phases || term < sure_terms; }
  INLINE bool has_tap(int chunk_number, int term) const {
    return is_sure(term) || tap(chunk_number, term) < Axis::filter;
  }
  INLINE Index first_output() const { return tile * (size * cell_outputs) + phase; }
  // How far the thread's i-th output is from its first.
  static INLINE int distance(int i) { return i * phase_groups; }
};
