// What the host tells the kernels of 8-bit products.
#pragma once

#include "variants/common/from_host.cuh"

namespace convtune::quantized {

constexpr int preparing_threads = 256;
// Of the products of quantized.mma, in each stage of its pipeline.
constexpr int stage_depth = 64;

// A kernel reads each pixel as runs of channels, and each run in aligned pieces of 4, 8 or 16 bytes. Where
// the caller's input is not like that, it reads a copy that prepare.cu has made.
struct Source {
  Flag is_copy;
  Int run_channels, run_bytes;  // a copy's runs end in padding
  Int piece;
  Int load_width;  // of prepare.cu
};

// Of quantized.toeplitz, whose file defines the words.
constexpr int strip_outputs = 16, warp_tiles = 16;

struct Bands {
  Int shift;      // of a strip's first input against the word that holds it
  Int window;     // the bytes from that word's start to the strip's last input
  Int row_words;  // of a packed row of the filter
  Int load_width, store_width;
  Int blocks_per_sm;
};

// How many adjacent channels a thread finishes at once.
struct Stores {
  Int width;
};

}  // namespace convtune::quantized
