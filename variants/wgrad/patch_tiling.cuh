// What the description of wgrad.patches works out for its kernel. docs/kernels/wgrad.md has the words.
#pragma once

#include "variants/common/from_host.cuh"

namespace convtune::wgrad {

constexpr int cell_channels = 8, step_points = 16;

// A patch keeps the residues of the stride apart, so that adjacent points read adjacent pixels at every tap.
struct PatchAxis {
  Int tile;  // points
  Int box;   // taps
  Int residues, length;

  constexpr Int patch() const { return residues * length; }
};

// The input or the gradient, in shared memory.
struct Side {
  Int bundle_channels;
  Int cells;  // of each of a block's bundles
  Int pitch;  // cells from one pixel to the next: odd, so that eight pixels lie in different banks
  Int width;  // elements of one copy; 1 if they are gathered through registers
  Int pixels;

  constexpr Int chunks() const {
    return (bundle_channels + cells * cell_channels - 1) / (cells * cell_channels);
  }
};

struct PatchTiling {
  Flag folds;  // the taps of a row count as channels
  Int bundle_groups;
  Int items;
  Triple<PatchAxis> axes;
  Int strip;  // rows of points that share their products' operands in registers
  Int steps;  // that cover one row of the strips
  Side input, gradient;
  Int row_tiles, point_warps, stages;
  Int shared_bytes;
};

}  // namespace convtune::wgrad
