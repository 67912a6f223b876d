// How direct.fma divides a layer among threads and steps, and the order of its packed weights.
#pragma once

#include "device/kernel/shared.cuh"
#include "variants/direct/window.cuh"

using convtune::direct::FmaGeometry;

constexpr FmaGeometry geometry = FROM_HOST(FmaGeometry);
using Slices = Window<Depth, geometry.d>;
using Rows = Window<Height, geometry.h>;
using Columns = Window<Width, geometry.w>;
constexpr int threads = geometry.threads, filter_threads = geometry.filter_threads,
              pixel_threads = geometry.pixel_threads;

// A bank is the `filters` output channels and the phase that one thread computes.
constexpr Index banks_per_group = ceil_div(layer::k_per_group, config::filters);
constexpr Index banks = geometry.banks, bank_blocks = geometry.bank_blocks();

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
constexpr int step_channels = config::vector * config::split, steps = geometry.steps;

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
constexpr int row_weights = Columns::chunk * config::vector * config::filters;
constexpr int piece = geometry.piece, row_pieces = geometry.row_pieces;
constexpr int piece_pitch = filter_threads * config::split * piece;
constexpr int step_pitch = Rows::chunk * row_pieces * piece_pitch;
constexpr Index block_weights = geometry.block_weights;

struct Shared {
  [[no_unique_address]] SharedArray<float, config::staged ? block_weights : 0> weights;
  [[no_unique_address]] SharedArray<float, config::split == 1 ? 0 : threads * geometry.sums_pitch> sums;
};
// Even an empty struct has a size, which the launch need not give.
constexpr int checked_bytes = geometry.shared_bytes == 0 ? sizeof(Shared) : geometry.shared_bytes;
INLINE Shared& shared() { return shared_as<Shared, checked_bytes>(); }
