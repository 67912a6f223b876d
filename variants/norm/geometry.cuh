// What the descriptions of the norms work out for their kernels.
#pragma once

#include "variants/common/from_host.cuh"

namespace convtune {

// A column is a vector of channels, or in nchw one channel. Its positions are the pixels, or in nchw their
// vectors. A strand is the adjacent channels of a column that lie in one group, and has sums of its own.
struct NormGeometry {
  Int width;          // elements in a vector
  Int strand_width;   // of those
  Int across, along;  // a block's threads: of columns, and of positions. The second is a power of two
  Int wanted_blocks;
  Flag is_one_row;  // an item's pixels lie evenly spaced
};

struct ChannelNormGeometry {
  Int width;    // channels in a vector
  Int vectors;  // of a lane, for each pixel
};

constexpr int norm_joining_threads = 128;
constexpr int norm_sums_bytes = 16;  // of one strand

}  // namespace convtune
