// How a block of wgrad.patches ends: the warps that shared the points add their sums, and store them.
#pragma once

#include "device/kernel/barrier.cuh"
#include "variants/wgrad/patch_products.cuh"

// The warps, of one block or of a cluster, that have the same Share.
constexpr int sharers = tiling.point_warps * tiling.cluster;
using Exchange = SharedArray<float, sharers == 1 ? 1 : fragments * block_threads * 4>;

class Storer {
 public:
  INLINE Storer(const KernelArgs& args, Out* bias_gradient, const Panel& panel, const Share& share)
      : args_(args), bias_gradient_(bias_gradient), panel_(panel), share_(share) {}

  INLINE void finish(float (&sums)[fragments][4], Exchange& exchange) const {
    UNROLL
    for (int i = weight_fragments; i < fragments; ++i) Summed::settle_points(sums[i]);
    if constexpr (sharers == 1) {
      UNROLL
      for (int i = 0; i < fragments; ++i) store(i, sums[i]);
    } else {
      __syncthreads();
      UNROLL
      for (int i = 0; i < fragments; ++i)
        store_shared(exchange.data() + (i * block_threads + threadIdx.x) * 4,
                     Vector<float, 4>::from(sums[i]));
      if constexpr (tiling.cluster > 1) {
        sync_cluster();
        join(exchange.data());
        leave_cluster();
      } else {
        __syncthreads();
        join(exchange.data());
      }
    }
  }

 private:
  static constexpr Index group_channels = tiling.input.bundle_channels / tiling.bundle_groups;

  // The sharers take the fragments in turn.
  INLINE void join(const float* exchange) const {
    constexpr int panel_threads = panel_warps * warp_size, turns = ceil_div(fragments, sharers);
    const int first = panel_.rank * tiling.point_warps + share_.point_warp;
    float sums[turns][4] = {};
    UNROLL
    for (int turn = 0; turn < turns; ++turn) {
      const int fragment = smaller(first + turn * sharers, fragments - 1);
      UNROLL
      for (int i = 0; i < sharers; ++i) {
        const float* const at =
            exchange + 4 * (fragment * block_threads + i % tiling.point_warps * panel_threads +
                            threadIdx.x % panel_threads);
        Vector<float, 4> part;
        if constexpr (tiling.cluster > 1) {
          part = load_shared_of_block<4>(i / tiling.point_warps, at);
        } else {
          part = load_shared<4>(at);
        }
        UNROLL
        for (int j = 0; j < 4; ++j) sums[turn][j] += part[j];
      }
    }
    UNROLL
    for (int turn = 0; turn < turns; ++turn) {
      if (first + turn * sharers < fragments) store(first + turn * sharers, sums[turn]);
    }
  }

  INLINE void store(u32 fragment, const float* sums) const {
    if (fragments == weight_fragments || fragment < weight_fragments) return store_weights(fragment, sums);
    UNROLL
    for (int i = 0; i < 4; ++i) {
      const bool holds = Summed::holds_points(i) && share_.owns_bias(panel_);
      if constexpr (sums_input) {
        store_input_bias(holds, row_of(0, fragment - weight_fragments, i), sums[i]);
      } else {
        const Column column = column_of(fragment - weight_fragments, i);
        store_bias_part(holds & column.exists, args_, bias_gradient_, panel_.part, column.out_channel,
                        sums[i]);
      }
    }
  }

  struct Row {
    Triple<int> tap;
    UIndex channel;  // in the bundle
    bool exists;
  };
  struct Column {
    UIndex in_bundle;
    Index out_channel;
    bool exists;
  };

  // Tests that no panel can fail are left out.
  INLINE Row row_of(int filter_row, int unit, int sum) const {
    constexpr bool is_paired = !tiling.pairs_gradient;
    const int number = share_.first_cell + (is_paired ? 2 * unit + sum / 2 : unit);
    const Triple<int> cell = Share::cell_at(number);
    const Triple<int> tap{panel_.first_tap.d + cell.d, panel_.first_tap.h + filter_row,
                          panel_.first_tap.w + cell.h};
    const UIndex channel =
        panel_.first_channel + cell.w * cell_channels + Inputs::channel_of_sum(sum) % cell_channels;
    return {tap, channel,
            bool(is_below(number, row_cells, config::row_warps * tiling.warp_cells) &
                 is_below(tap.d, filter.d, along<0>.box) & is_below(tap.h, filter.h, along<1>.box) &
                 is_below(tap.w, filter.w, along<2>.box) &
                 is_below(channel, tiling.input.bundle_channels, tiling.input.cells * cell_channels))};
  }
  INLINE Column column_of(int unit, int sum) const {
    constexpr Index channels = tiling.gradient.bundle_channels;
    const UIndex column = panel_.first_column + share_.first_column + unit * Gradients::unit_words * 4 +
                          Gradients::channel_of_sum(sum);
    const Index out_channel = (panel_.first_bundle + share_.bundle) * channels + column;
    return {column, out_channel,
            bool(is_below(column, channels, tiling.gradient.cells * cell_channels) &
                 is_below(out_channel, layer::k, config::bundles * channels))};
  }
  static INLINE bool is_below(Index value, Index count, Index covered_by) {
    return count % covered_by == 0 || value < count;
  }

  // In krsc.
  static INLINE Index number_of(const Row& row, const Column& column) {
    return column.out_channel * layer::taps * layer::c_per_group +
           ((row.tap.d * filter.h + row.tap.h) * filter.w + row.tap.w) * group_channels +
           static_cast<Index>(tiling.bundle_groups == 1 ? row.channel : row.channel % group_channels);
  }

  // The sums of channels from two groups of a bundle are dropped.
  INLINE void store_weights(u32 fragment, const float* sums) const {
    constexpr int width = tiling.pairs_gradient && group_channels % 2 == 0 && split_sums.splits > 1 ? 2 : 1;
    const Triple<int> place = unflatten<along<1>.box, Inputs::units, Gradients::units>(fragment);
    const Index first = number_of(row_of(place.d, place.h, 0), column_of(place.w, 0));
    UNROLL
    for (int i = 0; i < 4; i += width) {
      const Row row = row_of(place.d, place.h, i);
      const Column column = column_of(place.w, i);
      const bool exists = row.exists & column.exists &
                          (tiling.bundle_groups == 1 ||
                           row.channel / group_channels == column.in_bundle / layer::k_per_group);
      if constexpr (split_sums.splits == 1) {
        store_weight_gradient(exists, args_, number_of(row, column), sums[i]);
      } else {
        // The distance from the first is mostly a constant, and then costs no instruction.
        float* const part = weight_parts(args_, panel_.part) + first;
        store_global_if(exists, part + (number_of(row, column) - first),
                        Vector<float, width>::from(sums + i));
      }
    }
  }

  // A split has a part for each of the bias's taps in depth and along a row, and for each panel down the
  // filter.
  INLINE void store_input_bias(bool holds, const Row& row, float sum) const {
    const int folded_tap = tiling.folds ? row.channel / layer::c : 0;
    const int z = row.tap.d - along<0>.first_bias_tap, x = row.tap.w + folded_tap - along<2>.first_bias_tap;
    const int part = (panel_.first_tap.h / along<1>.box * layer::stride.d + z) * layer::stride.w + x;
    const Index channel = (panel_.first_bundle + share_.bundle) * tiling.input.bundle_channels + row.channel -
                          folded_tap * layer::c;
    store_bias_part(
        holds & row.exists & inside(z, layer::stride.d) & inside(x, layer::stride.w) & (channel < layer::c),
        args_, bias_gradient_, panel_.part * tiling.bias_parts + part, channel, sum);
  }

  const KernelArgs& args_;
  Out* bias_gradient_;
  const Panel& panel_;
  const Share& share_;
};
