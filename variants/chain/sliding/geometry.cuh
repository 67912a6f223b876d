// What chain.sliding's description works out for its kernel. Host and kernel share this file.
#pragma once

#include "variants/chain/common/stage_list.cuh"
#include "variants/common/sliding_window.cuh"

namespace convtune::chain {

struct SlidingChain {
  SlidingWindow h, w;  // of the second stage
  Int bands, strips;   // the blocks of an item
  Int chunks, hidden_chunks;
  Int outputs;        // of a point: its phases and channels
  Int weights_start;  // of the second stage

  // The second product has a column for each output and each position in a row of the window.
  constexpr Int column_tiles() const { return (w.taps * outputs + 7) / 8; }
  // In words, from one pixel's sums to the next. It spreads the pixels of a store over all banks.
  constexpr Int pitch() const { return (column_tiles() | 1) * 8; }
  // Weights lie as [word, lane], and a lane holds all its words in registers.
  constexpr Int first_words() const { return hidden_chunks * chunks; }
  constexpr Int second_words() const { return h.taps * column_tiles() * hidden_chunks; }
};

}  // namespace convtune::chain
