// What chain.sliding's description works out for its kernel. Host and kernel share this file.
#pragma once

#include "variants/chain/common/stage_list.cuh"
#include "variants/common/sliding_window.cuh"

namespace convtune::chain {

constexpr int strip_pixels = 64;  // the rows of a warpgroup's product
constexpr int weight_row_bytes = 32;

struct SlidingChain {
  SlidingWindow h, w;  // of the second stage
  Int bands, strips;   // of an item. A warpgroup takes one band of one strip
  Int chunks, hidden_chunks;
  Int outputs;        // of a point: its phases and channels
  Int read_together;  // of those
  Int weights_start;  // of the second stage

  constexpr Int strip_points() const { return strip_pixels - w.taps + 1; }
  // The second product has a slot for each row of the window, with a column for each output and each position
  // in that row.
  constexpr Int slot_columns() const { return (w.taps * outputs + 1) / 2 * 2; }
  constexpr Int columns() const { return (h.taps * slot_columns() + 7) / 8 * 8; }
  constexpr Int depth_steps() const { return (hidden_chunks + 1) / 2; }

  // The first stage's weights lie as [word, lane], and a lane holds all its words in registers.
  constexpr Int first_words() const { return hidden_chunks * chunks; }
  // The second's lie as [depth step, column], with the slots twice over: where a product starts turns them.
  constexpr Int weight_columns() const { return ((h.taps - 1) * slot_columns() + columns() + 7) / 8 * 8; }
  constexpr Int second_bytes() const { return depth_steps() * weight_columns() * weight_row_bytes; }

  // In words, from one pixel's sums to the next. An odd number of vectors spreads pixels over the banks.
  constexpr Int pitch() const {
    const Int vector = read_together > 2 ? read_together : 2;
    return ((slot_columns() + vector - 1) / vector | 1) * vector;
  }
  // Of a round of as many rows as the window has. Each warpgroup has two such buffers, behind the weights.
  constexpr Int round_words() const { return h.taps * strip_pixels * pitch(); }
};

}  // namespace convtune::chain
