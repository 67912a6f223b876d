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

// How many adjacent channels a thread finishes at once.
struct Stores {
  Int width;
};

}  // namespace convtune::quantized
