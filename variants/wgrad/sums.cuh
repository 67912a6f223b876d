// What all kernels of a wgrad end with: they store parts of each sum, which are then added in a fixed order.
#pragma once

#include "device/kernel/predicated.cuh"
#include "device/kernel/warp.cuh"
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
  return weight_parts(args, 0) + split_sums.first_bias_part() + split * split_sums.biases.columns;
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

// For a launch whose split_sums() were given bias parts. `bias_gradient` is the second output.
INLINE void store_bias_part(bool exists, const KernelArgs& args, Out* bias_gradient, int split, Index channel,
                            float sum) {
  if constexpr (split_sums.biases.columns == 0)
    return store_global_if(exists, bias_gradient + channel, Vector<Out, 1>::from(&sum));
  store_global_if(exists, bias_parts(args, split) + channel, Vector<float, 1>::from(&sum));
}

// For one of the blocks that cover the columns. load(exists, row, column) gives a Vector, of zeros unless it
// exists; store(column, sum) takes one sum. A thread has `batch` loads in flight.
template <ColumnSums of, int batch, class Load, class Store>
INLINE void sum_columns(UIndex block, Index first_row, Index rows, Load load, Store store) {
  constexpr int across = summing_threads / of.lanes, sharers = larger(across, warp_size);
  const Index column = block * of.block_columns() + threadIdx.x % across * of.width;
  float sums[of.width] = {};
  NO_UNROLL
  for (; first_row < rows; first_row += batch * of.lanes) {
    decltype(load(true, 0, 0)) values[batch];
    UNROLL
    for (int i = 0; i < batch; ++i) {
      const Index row = first_row + i * of.lanes + threadIdx.x / across;
      values[i] = load((row < rows) & (column < of.columns), row, column);
    }
    UNROLL
    for (int i = 0; i < batch * of.width; ++i) sums[i % of.width] += values[i / of.width][i % of.width];
  }
  UNROLL
  for (int distance = across; distance < warp_size; distance *= 2) {
    UNROLL
    for (float& sum : sums) sum += shuffle_xor(sum, distance);
  }
  float* const exchange = shared_memory<float>();
  store_shared_if(threadIdx.x % sharers < across,
                  exchange + threadIdx.x / sharers * of.block_columns() + threadIdx.x % across * of.width,
                  Vector<float, of.width>::from(sums));
  __syncthreads();
  UNROLL
  for (int first = 0; first < of.block_columns(); first += summing_threads) {
    const int own = first + threadIdx.x;
    if (own >= of.block_columns() || block * of.block_columns() + own >= of.columns) return;
    float sum = 0;
    UNROLL
    for (int row = 0; row < summing_threads / sharers; ++row) sum += exchange[row * of.block_columns() + own];
    store(block * of.block_columns() + own, sum);
  }
}

// Adjacent pixels of a plane, which count as one row of a single column.
template <int pixels>
struct PixelRun {
  Vector<In, pixels> values;

  INLINE float operator[](int /*column*/) const {
    float sum = 0;
    UNROLL
    for (int i = 0; i < pixels; ++i) sum += values[i];
    return sum;
  }
};

// Block: some channels, over one split of the pixels.
KERNEL(wgrad_sum_channels, summing_threads, 1) {
  if constexpr (constexpr ColumnSums of = split_sums.channels; of.columns > 0) {
    constexpr bool is_planar = layer::layout == Layout::nchw;
    constexpr i64 sizes_or_vector = (sums_input ? layer_spec.in : layer_spec.out).volume() | 16 / sizeof(In);
    constexpr int run = is_planar && !layer::size_generic ? sizes_or_vector & -sizes_or_vector : 1;
    const Sizes sizes = sizes_of(args);
    const Index plane = (sums_input ? sizes.in : sizes.out).volume() / run, rows = sizes.n * plane;
    const Index share = ceil_div(rows, split_sums.bias_splits), split = blockIdx.x / of.blocks();
    const In* const tensor = sums_input ? input_of(args) : gradient_of(args);
    const auto load = [&](bool exists, UIndex row, Index channel) {
      constexpr auto channels = static_cast<Index>(split_sums.channels.columns);
      if constexpr (is_planar) {
        const Index in_plane = take(row, plane);
        return PixelRun<run>{
            load_global_if<run>(exists, tensor + ((row * channels + channel) * plane + in_plane) * run)};
      } else {
        return load_global_if<split_sums.channels.width>(exists, tensor + (row * channels + channel));
      }
    };
    wait_for_earlier_kernels();
    sum_columns<of, 8>(blockIdx.x % of.blocks(), split * share, smaller((split + 1) * share, rows), load,
                       [&](Index channel, float sum) {
                         store_global(bias_parts(args, split) + channel, Vector<float, 1>::from(&sum));
                       });
  }
}

// The launch is all latency, so a thread asks for all its parts at once, unless they are very many.
template <ColumnSums of, int splits, class Store>
INLINE void join_parts(UIndex block, const float* parts, Store store) {
  if constexpr (of.columns > 0) {
    constexpr int width = of.width;
    constexpr i64 columns = of.columns;
    sum_columns<of, smaller(ceil_div(splits, of.lanes), 12)>(
        block, 0, splits,
        [&](bool exists, Index split, Index column) {
          return load_global_if<width>(exists, parts + split * columns + column);
        },
        store);
  }
}

// Block: some weights, or some channels of the bias.
KERNEL_OF(wgrad_join, summing_threads, 1, KERNEL_ARGUMENT(KernelArgs) args, Out* bias_gradient) {
  wait_for_earlier_kernels();
  if (blockIdx.x < split_sums.weights.blocks()) {
    join_parts<split_sums.weights, split_sums.splits>(
        blockIdx.x, weight_parts(args, 0),
        [&](Index number, float sum) { store_weight_gradient(true, args, number, sum); });
  } else {
    join_parts<split_sums.biases, split_sums.bias_splits>(
        blockIdx.x - split_sums.weights.blocks(), bias_parts(args, 0),
        [&](Index channel, float sum) { store_global(bias_gradient + channel, Vector<Out, 1>::from(&sum)); });
  }
}
