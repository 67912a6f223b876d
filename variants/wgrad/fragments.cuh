// A warp's product of two cells of the input by one of the gradient, with the sums laid out as mma.sync has
// them. In 16 bits it takes a step's points at once. Floats go through the FMA units, one point at a time.
#pragma once

#include "device/kernel/tensor_core.cuh"
#include "device/kernel/warp.cuh"
#include "variants/common/layer.cuh"
#include "variants/wgrad/patch_tiling.cuh"

using convtune::wgrad::cell_channels, convtune::wgrad::step_points;

template <class T>
struct OnTensorCores {
  static constexpr int points = step_points, addresses = 1;

  // Which point of the step this lane finds in the patch, and of which of the two cells.
  static INLINE int own_point() { return lane_index() % 8 + lane_index() / 16 * 8; }
  static INLINE int own_cell(int /*address*/) { return lane_index() / 8 % 2; }
  static INLINE int corner_of(int own_corner, int /*point*/) { return own_corner; }

  static INLINE void load_rows(u32* rows, const T* corner, const int* offsets) {
    load_matrices<4, true>(rows, corner + offsets[0]);
  }

  template <int cells>
  static INLINE void load_columns(u32* columns, const T* first, int pitch) {
    const T* const own = first + lane_index() % step_points * pitch;
    UNROLL
    for (int j = 0; j + 1 < cells; j += 2)
      load_matrices<4, true>(columns + 2 * j, own + (j + lane_index() / 16) * cell_channels);
    if constexpr (cells % 2 == 1)
      load_matrices<2, true>(columns + 2 * cells - 2, own + (cells - 1) * cell_channels);
  }

  static INLINE u32 ones() { return pack<T>(1.0f, 1.0f); }
  static INLINE void add_product(float* sums, const u32* rows, const u32* columns) {
    mma<T>(sums, rows, columns);
  }
};

struct OnFmaUnits {
  static constexpr int points = 1, addresses = 2;

  static INLINE int own_point() { return lane_index() % step_points; }
  static INLINE int own_cell(int address) { return address; }
  static INLINE int corner_of(int own_corner, int point) {
    return shuffle(own_corner, point) + lane_index() / 4;
  }

  static INLINE void load_rows(u32* rows, const float* corner, const int* offsets) {
    rows[0] = __float_as_uint(corner[offsets[0]]), rows[1] = __float_as_uint(corner[offsets[1]]);
  }

  template <int cells>
  static INLINE void load_columns(u32* columns, const float* first, int /*pitch*/) {
    UNROLL
    for (int j = 0; j < cells; ++j) {
      const Vector<float, 2> pair = load_shared<2>(first + j * cell_channels + lane_index() % 4 * 2);
      columns[2 * j] = pair.words[0], columns[2 * j + 1] = pair.words[1];
    }
  }

  static INLINE u32 ones() { return __float_as_uint(1.0f); }
  static INLINE void add_product(float* sums, const u32* rows, const u32* columns) {
    UNROLL
    for (int i = 0; i < 4; ++i)
      sums[i] = fmaf(__uint_as_float(rows[i / 2]), __uint_as_float(columns[i % 2]), sums[i]);
  }
};

using Fragments = Select<sizeof(In) == 2, OnTensorCores<In>, OnFmaUnits>;
