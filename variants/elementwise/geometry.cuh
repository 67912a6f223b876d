// What a description works out for the elementwise kernels.
#pragma once

#include "variants/common/from_host.cuh"

namespace convtune {

// flat_pass.cuh defines the words.
struct FlatPass {
  Int threads, vectors, width;
  Wide cycle, spacing;
};

struct RelayoutTile {
  Int channels, pixels;

  constexpr Int pitch() const { return pixels + 1; }  // odd, against bank conflicts
  constexpr Int shared_bytes() const { return (channels * pitch() * 4 + 15) / 16 * 16; }
};

}  // namespace convtune
