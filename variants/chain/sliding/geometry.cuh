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
  Int width;          // of a product. Each stage takes as many as its columns need

  constexpr Int strip_points() const { return strip_pixels - w.taps + 1; }
  // The second stage has a slot for each row of the window, with a column for each output and each position
  // in that row.
  constexpr Int slot_columns() const { return (w.taps * outputs + 1) / 2 * 2; }
  constexpr Int first_products() const { return (hidden_chunks * 8 + width - 1) / width; }
  constexpr Int second_products() const { return (h.taps * slot_columns() + width - 1) / width; }
  constexpr Int first_steps() const { return (chunks + 1) / 2; }
  constexpr Int second_steps() const { return (hidden_chunks + 1) / 2; }

  // Weights lie as [depth step, column]. The second stage has its slots twice over, so that where a product
  // starts turns them.
  constexpr Int first_columns() const { return (first_products() * width + 15) / 16 * 16; }
  constexpr Int second_columns() const {
    return ((h.taps - 1) * slot_columns() + second_products() * width + 7) / 8 * 8;
  }
  constexpr Int first_bytes() const { return first_steps() * first_columns() * weight_row_bytes; }
  constexpr Int second_bytes() const { return second_steps() * second_columns() * weight_row_bytes; }
  constexpr Int weight_bytes() const { return first_bytes() + second_bytes(); }
  // Behind them in shared memory is what the first stage's sums start from, as [chunk, lane % 4, sum].
  constexpr Int buffers_start() const { return weight_bytes() + hidden_chunks * 64; }

  // In words, from one pixel's sums to the next. An odd number of vectors spreads pixels over the banks.
  constexpr Int pitch() const {
    const Int vector = read_together > 2 ? read_together : 2;
    return ((slot_columns() + vector - 1) / vector | 1) * vector;
  }
  // Of a round of as many rows as the window has. Each warpgroup has two such buffers.
  constexpr Int round_words() const { return h.taps * strip_pixels * pitch(); }
};

}  // namespace convtune::chain
