// What the description of wgrad.patches works out for its kernel. docs/kernels/wgrad.md has the words.
#pragma once

#include "variants/common/from_host.cuh"

namespace convtune::wgrad {

constexpr int cell_channels = 8, step_bytes = 32;
// A block's tables, in units of an Index: the entry of a line, and all that it keeps of a planned tile.
constexpr int line_indices = 2, tile_indices = 12, planned_tiles = 64;

// A patch keeps the residues of the stride apart, so that adjacent points read adjacent pixels at every tap.
struct PatchAxis {
  Int tile;  // points
  Int box;   // taps
  Int residues, length;
  Int first_bias_tap;  // with bias_from=input, a stride's worth of taps from here on meet each pixel once

  constexpr Int patch() const { return residues * length; }
};

// The runs of a tensor that a tile copies to shared memory.
struct Lines {
  Flag are_rows;     // of one channel in nchw, or of all in nhwc. Otherwise each is one pixel
  Flag are_aligned;  // no copy crosses the end of a row or pixel
  Int count, of_row;
  Int copies, width;  // of a line, and the elements of one
  Int pitch;          // elements
  Int shift;          // of every row within its first copy; negative unless all tiles have the same
};

// The input or the gradient, in shared memory.
struct Side {
  Int bundle_channels;
  Int cells;  // of each of a block's bundles
  Int pitch;  // cells from one pixel to the next: odd, so that eight pixels lie in different banks
  Int pixels;
  Int cells_at_once;  // that a thread unpacks from the lines; 0 if the products read the lines themselves
  Triple<Int> span;   // of a tile in the tensor
  Lines lines;

  constexpr Int chunks() const {
    return (bundle_channels + cells * cell_channels - 1) / (cells * cell_channels);
  }
  constexpr Flag is_unpacked() const { return cells_at_once > 0; }
  constexpr Int unpacked_elements() const { return is_unpacked() ? pixels * pitch * cell_channels : 0; }
};

// A panel's sums in shared memory: [column][tap][channel of its group], then the biases.
struct Image {
  Flag has_adjacent_taps;  // [column][channel][tap] instead
  Int columns, channels;
  Int pitch;  // of the columns
  Int width;  // of the vectors that are stored
  Int biases;

  constexpr Int weights() const { return columns * pitch; }
  constexpr Int size() const { return weights() + biases; }
};

struct PatchTiling {
  Flag folds;  // the taps of a row count as channels
  Int bundle_groups;
  Int items;
  Triple<PatchAxis> axes;
  Int strip;  // rows of points that share their products' operands in registers
  Int steps;  // that cover one row of the strips
  Side input, gradient;
  Flag pairs_gradient;  // its cells make the 16 rows of a product; otherwise the input's do
  Int warp_cells;       // of the input, for each row of the filter
  Int point_warps;
  Int stages, buffers;  // a block with few tiles needs no buffer for its last stage
  Int bias_parts;       // of one split; 0 if the kernel gives no bias
  Image image;
  Int shared_bytes;
};

}  // namespace convtune::wgrad
