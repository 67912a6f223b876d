// How direct.fma divides a layer among threads and steps, and the order of its packed weights.
#pragma once

#include "variants/direct/window.cuh"

using Slices = Window<Depth, 1, 1>;
using Rows = Window<Height, config::rows, derived::chunk_h, derived::all_phases_h>;
using Columns = Window<Width, config::columns, derived::chunk_w, derived::all_phases_w>;

constexpr int filter_threads = derived::filter_threads, pixel_threads = derived::pixel_threads;
constexpr int threads = config::split * filter_threads * pixel_threads;

// A bank is the `filters` output channels and the phase that one thread computes.
constexpr Index banks_per_group = ceil_div(layer::k_per_group, config::filters);
constexpr Index banks =
    banks_per_group * layer::groups * Slices::phase_groups * Rows::phase_groups * Columns::phase_groups;
constexpr Index bank_blocks = ceil_div(banks, filter_threads);

struct Bank {
  Index first_in_group, group;
  Triple<int> phase;
  bool exists;

  INLINE explicit Bank(UIndex number) : exists(banks % filter_threads == 0 || number < banks) {
    first_in_group = take(number, banks_per_group) * config::filters;
    group = take(number, layer::groups);
    phase.w = take(number, Columns::phase_groups);
    phase.h = take(number, Rows::phase_groups);
    phase.d = take(number, Slices::phase_groups);
  }

  INLINE Index channel(int filter) const { return group * layer::k_per_group + first_in_group + filter; }
  INLINE bool has(int filter) const {
    return layer::k_per_group % config::filters == 0 || first_in_group + filter < layer::k_per_group;
  }
};

// A step takes one chunk of the filter, for `vector` input channels in each of the `split` parts of a sum.
constexpr int step_channels = config::vector * config::split;
constexpr int steps =
    ceil_div(layer::c_per_group, step_channels) * Slices::chunks * Rows::chunks * Columns::chunks;

struct Step {
  Triple<int> chunk;
  Index first_channel;  // within the group

  INLINE Step(UIndex number, int part) {
    chunk.w = take(number, Columns::chunks);
    chunk.h = take(number, Rows::chunks);
    chunk.d = take(number, Slices::chunks);
    first_channel = number * step_channels + part * config::vector;
  }
};

// A thread reads the weights of a filter row in the order [tap][input channel][filter], a piece at a time.
// Packed, they are [bank block][step][filter row][piece][filter thread][part][weight in the piece].
constexpr int row_weights = derived::chunk_w * config::vector * config::filters;
constexpr int piece = derived::piece;
constexpr int row_pieces = ceil_div(row_weights, piece);
constexpr int piece_pitch = filter_threads * config::split * piece;
constexpr int step_pitch = derived::chunk_h * row_pieces * piece_pitch;
constexpr Index block_weights = round_up(Index{steps} * step_pitch, 4);
