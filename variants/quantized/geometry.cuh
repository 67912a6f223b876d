// What the host tells the kernels of 8-bit products.
#pragma once

#include "variants/common/from_host.cuh"

namespace convtune::quantized {

constexpr int preparing_threads = 256;
// Of the products of quantized.mma, in each stage of its pipeline.
constexpr int stage_depth = 64;

// A kernel reads each pixel as runs of channels, and each run in aligned pieces of 2 to 16 bytes. Where
// the caller's input is not like that, it reads a copy that prepare.cu has made.
struct Source {
  Flag is_copy;
  Int run_channels, run_bytes;  // a copy's runs end in padding
  Int piece;
  Int load_width;  // of prepare.cu
};

// Of quantized.depthwise.
constexpr int tile_threads = 128;

struct WordTile {
  Int shifts;  // 2 if every other column reads its neighbour's words, with the filter moved by a byte
  Int ahead;   // input rows that are loaded before their use
  Int blocks_per_sm;
};

// Of quantized.quads, in words.
struct WordPlanes {
  Int items;
  Int quads;  // of input pixels under a pair of outputs
  Int piece;  // that a thread moves to or from global memory
  Int pitch;  // of the planes in shared memory
  Int blocks_per_sm;
};

// Of quantized.squares, whose file defines the words.
constexpr int square_rows = 4, warp_squares = 8, lane_bytes = 8;

struct Squares {
  Int row_lanes;  // that share a row of a fragment
  Int fragments;  // under one square
  Int load_width, store_width;
  Int lead;         // bytes by which a staged row starts before the block's first input
  Int lane_access;  // the width of a lane's reads from shared memory
  Int lane_words;   // that those give for one fragment
  Int pitch, box_rows, shared_bytes;
  Int threads, blocks_per_sm;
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
