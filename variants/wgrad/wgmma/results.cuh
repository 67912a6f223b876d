// How a cluster ends. Its blocks lay their sums out in shared memory, and each adds up a share of them all.
#pragma once

#include "variants/wgrad/wgmma/tiles.cuh"

using Sums = WarpgroupSums<In, config::columns, config::products * tiling.strip>;

// Parts are in krsc, whatever the output.
constexpr bool stores_kcrs = split_sums.splits == 1 && layer::out_layout == Layout::nchw;
constexpr int store_width = [] {
  if (stores_kcrs && panel_taps < layer::taps) return 1;
  const Index runs = (tiling.channels | layer::c_per_group) * (stores_kcrs ? layer::taps : 1);
  return runs % 4 == 0 ? 4 : runs % 2 == 0 ? 2 : 1;
}();

INLINE void sync_blocks() { config::cluster > 1 ? share_with_cluster() : __syncthreads(); }

template <int N>
INLINE Vector<float, N> load_of_rank(int rank, const float* address) {
  return config::cluster > 1 ? load_shared_of_block<N>(rank, address) : load_shared<N>(address);
}

// Each store of a warp then fills four sectors, so the sums need not pass through shared memory.
constexpr bool stores_directly =
    config::cluster == 1 && !is_planar && !stores_kcrs && (split_sums.splits > 1 || sizeof(Out) == 4);

// Calls visit(the row, a column less the thread's first, the sum).
template <class Visit>
INLINE void for_each_sum(const Sums::Values& values, int first_row, Visit visit) {
  UNROLL
  for (int own = 0; own < 2 * config::products * tiling.strip; ++own) {
    const int product = own / 2, number = first_row + product / tiling.strip * product_rows + own % 2 * 8;
    if (block_rows > panel_rows && number >= held_rows) continue;
    const Row row = Row::held(number, product % tiling.strip);
    UNROLL
    for (int i = 0; i < config::columns / 4; ++i)
      visit(row, i / 2 * 8 + i % 2, values[product][i / 2 * 4 + own % 2 * 2 + i % 2]);
  }
}

INLINE int first_column() { return lane_index() % 4 * 2; }

// In the order of the stores.
INLINE void lay_out(const Sums::Values& values, int first_row) {
  float* const first = shared().sums + first_column() * sums_pitch;
  for_each_sum(values, first_row, [&](const Row& row, int column, float sum) {
    first[column * sums_pitch + row.number<stores_kcrs>()] = sum;
  });
}

// The column is given in two parts, of which the compiler may know the second.
template <int width>
INLINE void store_weights(bool exists, const KernelArgs& args, const Panel& panel, const Row& row, int column,
                          int further, const float* sums) {
  constexpr Index column_weights = layer::taps * layer::c_per_group;
  const auto [d, h, w] = row.taps();
  const Index tap =
      ((panel.tap.d + d) * layer::filter.h + panel.tap.h + h) * layer::filter.w + panel.tap.w + w;
  const Index channel = panel.channel + row.channel;
  const Index at = (panel.group * layer::k_per_group + panel.column + column) * column_weights +
                   (stores_kcrs ? channel * layer::taps + tap : tap * layer::c_per_group + channel);
  exists &=
      (layer::c_per_group % tiling.channels == 0 || channel < layer::c_per_group) &
      (layer::k_per_group % config::columns == 0 || panel.column + column < layer::k_per_group - further);
  if constexpr (split_sums.splits == 1) {
    store_global_if(exists, static_cast<Out*>(args.output) + at + further * column_weights,
                    Vector<Out, width>::from(sums));
  } else {
    store_global_if(exists, weight_parts(args, panel.part) + at + further * column_weights,
                    Vector<float, width>::from(sums));
  }
}

INLINE void store_directly(const KernelArgs& args, const Panel& panel, const Sums::Values& values,
                           int first_row) {
  for_each_sum(values, first_row, [&](const Row& row, int column, float sum) {
    store_weights<1>(true, args, panel, row, first_column(), column, &sum);
  });
}

// For the multiplying threads. Each asks for several vectors at once, since other blocks answer slowly.
INLINE void add_and_store_weights(const KernelArgs& args, const Panel& panel) {
  constexpr u32 column_vectors = panel_rows / store_width, vectors = config::columns * column_vectors;
  constexpr u32 threads = config::cluster * multiplier_threads;
  constexpr int at_once = smaller(ceil_div(8, config::cluster), ceil_div(vectors, threads));
  NO_UNROLL
  for (u32 first = panel.rank * multiplier_threads + threadIdx.x; first < vectors;
       first += at_once * threads) {
    float sums[at_once][store_width];
    UNROLL
    for (int i = 0; i < at_once; ++i) {
      const u32 vector = smaller(first + i * threads, vectors - 1);
      const float* const at =
          shared().sums + vector / column_vectors * sums_pitch + vector % column_vectors * store_width;
      UNROLL
      for (int rank = 0; rank < config::cluster; ++rank) {
        const auto values = load_of_rank<store_width>(rank, at);
        UNROLL
        for (int j = 0; j < store_width; ++j) sums[i][j] = rank == 0 ? values[j] : sums[i][j] + values[j];
      }
    }
    UNROLL
    for (int i = 0; i < at_once; ++i) {
      const u32 vector = smaller(first + i * threads, vectors - 1);
      store_weights<store_width>(first + i * threads < vectors, args, panel,
                                 Row::at<stores_kcrs>(vector % column_vectors * store_width),
                                 vector / column_vectors, 0, sums[i]);
    }
  }
}

// The terms of an input's channel are its taps, of which only some count.
INLINE bool counts_for_bias(const Panel& panel, int term) {
  if constexpr (fused_bias != BiasFrom::input) return true;
  const auto [d, h, w] = Row{0, term}.taps();
  return inside(panel.tap.d + d - along<0>.first_bias_tap, layer::stride.d) &&
         inside(panel.tap.h + h - along<1>.first_bias_tap, layer::stride.h) &&
         inside(panel.tap.w + w - along<2>.first_bias_tap, layer::stride.w);
}

// Both are for a thread of the last warpgroup. The sum of a channel's terms replaces the first.
INLINE void add_bias_terms(const Panel& panel, int thread) {
  NO_UNROLL
  for (int channel = thread; channel < tiling.bias_channels; channel += warpgroup_size) {
    float sum = 0;
    UNROLL_BY(8)
    for (int term = 0; term < tiling.bias_terms; ++term)
      sum += counts_for_bias(panel, term) ? shared().bias[term][channel] : 0;
    shared().bias[0][channel] = sum;
  }
}

INLINE void add_and_store_bias(const KernelArgs& args, Out* bias_gradient, const Panel& panel, int thread) {
  constexpr bool of_input = fused_bias == BiasFrom::input;
  constexpr Index per_group = of_input ? layer::c_per_group : layer::k_per_group;
  const int first = panel.first_bias_channel();
  const Index end = of_input ? per_group : smaller(per_group, panel.column + config::columns);
  const int part = of_input ? panel.part * tap_boxes.volume() + panel.tap_box : panel.part;
  NO_UNROLL
  for (int own = panel.rank * warpgroup_size + thread; own < tiling.bias_channels && first + own < end;
       own += config::cluster * warpgroup_size) {
    float sum = 0;
    UNROLL
    for (int rank = 0; rank < config::cluster; ++rank)
      sum += load_of_rank<1>(rank, &shared().bias[0][own])[0];
    store_bias_part(true, args, bias_gradient, part, panel.group * per_group + first + own, sum);
  }
}
