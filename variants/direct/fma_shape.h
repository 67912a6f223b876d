// Everything that follows from a config of direct.fma. The kernel's files explain the names.
#pragma once

#include <optional>

#include "variants/direct/geometry.cuh"
#include "variants/variant.h"

namespace convtune::direct {

struct FmaParams {
  int rows, columns, phases, filters, vector, split, filter_threads, threads, staged;
};

struct FmaShape : FmaGeometry {
  int64_t tiles, blocks;
  int64_t step_fmas, step_inputs, step_pieces, registers;  // a thread's

  // How far apart the windows of adjacent tiles start.
  int64_t tile_inputs(const Problem& p, const FmaParams& f) const {
    return f.columns * (p.is_transposed() ? 1 : p.w().stride);
  }
};

// Nothing for a config that is illegal, wasteful or the same as another.
std::optional<FmaShape> fma_shape(const Target& target, const FmaParams& params);

double fma_time_us(const Target& target, const FmaParams& params, const FmaShape& shape);

}  // namespace convtune::direct
