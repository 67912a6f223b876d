// What all kernels of a wgrad end with: they store parts of each sum, which are then added in a fixed order.
#pragma once

#include "device/kernel/predicated.cuh"
#include "variants/common/layer.cuh"
#include "variants/wgrad/split_sums.cuh"

using namespace convtune::wgrad;

constexpr SplitSums split_sums = FROM_HOST(SplitSums);
constexpr bool sums_input = split_sums.bias_from == static_cast<int>(convtune::BiasFrom::input);

INLINE const In* input_of(const KernelArgs& args) { return static_cast<const In*>(args.input); }
INLINE const In* gradient_of(const KernelArgs& args) { return static_cast<const In*>(args.weights); }

INLINE float* weight_parts(const KernelArgs& args, int split) {
  return static_cast<float*>(args.workspace) + split * split_sums.weights.columns;
}
INLINE float* bias_parts(const KernelArgs& args, int split) {
  return weight_parts(args, 0) + round_up(split_sums.splits * split_sums.weights.columns, 4) +
         split * split_sums.biases.columns;
}

// `number` counts in krsc.
INLINE void store_weight_gradient(bool exists, const KernelArgs& args, UIndex number, float sum) {
  if constexpr (layer::out_layout == Layout::nchw) {
    const Index channel = take(number, layer::c_per_group), tap = take(number, layer::taps);
    number = (number * layer::c_per_group + channel) * layer::taps + tap;
  }
  store_global_if(exists, static_cast<Out*>(args.output) + number, Vector<Out, 1>::from(&sum));
}

INLINE void store_part(bool exists, const KernelArgs& args, int split, UIndex number, float sum) {
  if constexpr (split_sums.splits == 1) return store_weight_gradient(exists, args, number, sum);
  store_global_if(exists, weight_parts(args, split) + number, Vector<float, 1>::from(&sum));
}

// For one of the blocks that cover the columns. load(row, column) gives a Vector; store(column, sum) takes
// one.
template <ColumnSums of, class Load, class Store>
INLINE void sum_columns(UIndex block, Index first_row, Index rows, Load load, Store store) {
  constexpr int across = summing_threads / of.lanes;
  const Index column = block * of.block_columns() + threadIdx.x % across * of.width;
  float sums[of.width] = {};
  if (column < of.columns) {
    UNROLL_BY(8)
    for (Index row = first_row + threadIdx.x / across; row < rows; row += of.lanes) {
      const auto values = load(row, column);
      UNROLL
      for (int i = 0; i < of.width; ++i) sums[i] += values[i];
    }
  }
  float* const of_threads = shared_memory<float>();
  UNROLL
  for (int i = 0; i < of.width; ++i) of_threads[threadIdx.x * of.width + i] = sums[i];
  __syncthreads();
  NO_UNROLL
  for (int own = threadIdx.x; own < of.block_columns(); own += summing_threads) {
    float sum = 0;
    UNROLL_BY(8)
    for (int lane = 0; lane < of.lanes; ++lane) sum += of_threads[lane * of.block_columns() + own];
    if (block * of.block_columns() + own < of.columns) store(block * of.block_columns() + own, sum);
  }
}

// Block: some channels, over one split of the pixels.
KERNEL(wgrad_sum_channels, summing_threads, 1) {
  if constexpr (constexpr ColumnSums of = split_sums.channels; of.columns > 0) {
    const Sizes sizes = sizes_of(args);
    const Index plane = (sums_input ? sizes.in : sizes.out).volume(), pixels = sizes.n * plane;
    const Index share = ceil_div(pixels, split_sums.bias_splits), split = blockIdx.x / of.blocks();
    const In* const tensor = sums_input ? input_of(args) : gradient_of(args);
    const auto load = [&](UIndex pixel, Index channel) {
      constexpr auto channels = static_cast<Index>(split_sums.channels.columns);
      const Index in_plane = layer::layout == Layout::nchw ? take(pixel, plane) : 0;
      const Index at = pixel * channels + channel;
      return load_global<split_sums.channels.width>(
          tensor + (layer::layout == Layout::nchw ? at * plane + in_plane : at));
    };
    wait_for_earlier_kernels();
    sum_columns<of>(blockIdx.x % of.blocks(), split * share, smaller((split + 1) * share, pixels), load,
                    [&](Index channel, float sum) {
                      store_global(bias_parts(args, split) + channel, Vector<float, 1>::from(&sum));
                    });
  }
}

// Block: some weights, or some channels of the bias.
KERNEL_OF(wgrad_join, summing_threads, 1, KERNEL_ARGUMENT(KernelArgs) args, Out* bias_gradient) {
  wait_for_earlier_kernels();
  if (blockIdx.x < split_sums.weights.blocks()) {
    sum_columns<split_sums.weights>(
        blockIdx.x, 0, split_sums.splits,
        [&](Index split, Index number) {
          return load_global<split_sums.weights.width>(weight_parts(args, split) + number);
        },
        [&](Index number, float sum) { store_weight_gradient(true, args, number, sum); });
  } else {
    sum_columns<split_sums.biases>(
        blockIdx.x - split_sums.weights.blocks(), 0, split_sums.bias_splits,
        [&](Index split, Index channel) {
          return load_global<split_sums.biases.width>(bias_parts(args, split) + channel);
        },
        [&](Index channel, float sum) { store_global(bias_gradient + channel, Vector<Out, 1>::from(&sum)); });
  }
}
