// wgrad.fma: weight gradients on the FMA units, in true f32.
// Block: a panel of weights, over every so many tiles of points.
// Thread: some taps x channels x filters of the panel, over one slice of each tile.
#include "device/kernel/shared.cuh"
#include "variants/wgrad/fma/products.cuh"

constexpr int group_biases = sums_input ? panel_extent<channel_axis> : panel_extent<outer_axis>;
constexpr int block_biases = group_biases * tiling.threads.group;

struct Stage {
  SharedArray<float, tiling.input.elements> patch;
  SharedArray<float, tiling.gradient.elements> gradients;
};
union Shared {
  Stage stages[tiling.buffers];
  // The slices' panels, then the parts of the biases.
  alignas(16) float exchange[larger(
      tiling.threads.slice * tiling.slice_pitch + tiling.bias_parts * block_biases, 1)];
};

// A thread's part of one channel of the patch. Where two patches overlap, the later one counts.
INLINE float sum_of_patch(const float* patch, const Sizes& sizes, const Tile& tile) {
  constexpr Box box = tiling.input;
  constexpr int depth = box.axes[depth_axis].extent, height = box.axes[height_axis].extent,
                width = box.axes[width_axis].extent - box.lead;
  constexpr int runs = ceil_div(width, 8), run = ceil_div(width, runs);
  const Triple<int> own{tile.point.d + tile_points.d < sizes.out.d ? tile_points.d * patch_stride.d : depth,
                        tile.point.h + tile_points.h < sizes.out.h ? tile_points.h * patch_stride.h : height,
                        tile.point.w + tile_points.w < sizes.out.w ? tile_points.w * patch_stride.w : width};
  const auto [part, group, channel] =
      unflatten<block_threads, tiling.threads.group, group_biases>(threadIdx.x);
  float sum = 0;
  if (part >= tiling.bias_parts) return sum;
  for (int number = part; number < tiling.items * depth * height * runs; number += tiling.bias_parts) {
    const auto [item, z, y] = unflatten<tiling.items, depth, height>(number / runs);
    const int x = number % runs * run;
    const float* const row = patch + offset_in_box<box>(item, group, channel, {z, y, box.lead + x});
    UNROLL
    for (int i = 0; i < run; ++i)
      sum += load_shared_if<1>((z < own.d) & (y < own.h) & (x + i < own.w),
                               row + i * box.axes[width_axis].pitch)[0];
  }
  return sum;
}

using Result = Select<split_sums.splits == 1, Out, float>;

INLINE Result* results_of(const KernelArgs& args, const Panel& panel) {
  return static_cast<Result*>(split_sums.splits == 1 ? args.output : weight_parts(args, panel.split));
}

// To the output, or to the slice's panel in shared memory.
INLINE void store_sums(const KernelArgs& args, const Panel& panel, const Role& first, const ThreadSums& sums,
                       float* exchange) {
  constexpr int width = tiling.panel.use_width;
  const Region region = panel.region();
  const Coordinates own{first.filter, first.group, first.channel, first.tap.d, first.tap.h, first.tap.w};
  Result* results = results_of(args, panel);
  UNROLL
  for (int axis = 0; axis < box_axes; ++axis)
    results += (region.first[axis] + own[axis]) * region.strides[axis];
  exchange += first.slice * tiling.slice_pitch +
              offset_in_box<tiling.panel>(first.filter, first.group, first.channel, first.tap);
  UNROLL
  for (int i = 0; i < config::filters * tiling.taps.h * tiling.taps.w; ++i) {
    const auto [f, r, s] = unflatten<config::filters, tiling.taps.h, tiling.taps.w>(i);
    UNROLL
    for (int channel = 0; channel < config::channels; channel += width) {
      const float* const values = &sums.weights[f][r][s][channel];
      if constexpr (tiling.slice_pitch > 0) {
        store_shared(
            exchange + offset_in_box<tiling.panel>(own_filter(f), 0, own_channel(channel), {0, r, s}),
            Vector<float, width>::from(values));
      } else {
        const Coordinates on{own_filter(f), 0, own_channel(channel), 0, r, s};
        Index offset = 0;
        bool exists = true;
        UNROLL
        for (int axis = 0; axis < box_axes; ++axis) {
          offset += on[axis] * region.strides[axis];
          exists &= region.first[axis] + own[axis] < region.size[axis] - on[axis];
        }
        store_global_if(exists, results + offset, Vector<Result, width>::from(values));
      }
    }
  }
}

INLINE void join_slices(const KernelArgs& args, const Panel& panel, float* exchange) {
  constexpr int width = tiling.panel.move_width;
  move_box<tiling.panel>(panel.region(), exchange, results_of(args, panel),
                         [](const float* from, Result* to, bool exists) {
                           float sums[width] = {};
                           UNROLL_BY(8)
                           for (int slice = 0; slice < tiling.threads.slice; ++slice) {
                             const auto values = load_shared<width>(from + slice * tiling.slice_pitch);
                             UNROLL
                             for (int i = 0; i < width; ++i)
                               sums[i] = tiling.threads.slice == 1 ? values[i] : sums[i] + values[i];
                           }
                           store_global_if(exists, to, Vector<Result, width>::from(sums));
                         });
}

INLINE void join_biases(const KernelArgs& args, const Panel& panel, const float* parts, Out* bias_gradient) {
  constexpr Index per_group = sums_input ? layer::c_per_group : layer::k_per_group;
  for (int own = threadIdx.x; own < block_biases; own += block_threads) {
    float sum = 0;
    UNROLL_BY(8)
    for (int part = 0; part < tiling.bias_parts; ++part) sum += parts[part * block_biases + own];
    const Index group = panel.group + own / group_biases,
                channel = (sums_input ? panel.channel : panel.filter) + own % group_biases;
    store_bias_part((group < layer::groups) & (channel < per_group), args, bias_gradient, panel.split,
                    group * per_group + channel, sum);
  }
}

KERNEL_OF(wgrad_fma, block_threads, config::blocks, KERNEL_ARGUMENT(KernelArgs) args, Out* bias_gradient) {
  Shared& shared = shared_as<Shared, tiling.shared_bytes>();
  const Sizes sizes = sizes_of(args);
  const UIndex tiles = Tile::count(sizes);
  const Panel panel(blockIdx.x);
  const Role first = first_of_thread();
  const bool multiplies = tiling.panel_threads() % 32 == 0 || first.slice < tiling.threads.slice;
  const bool gives_biases = tiling.bias_parts > 0 && (sums_input ? panel.filter : panel.channel) == 0 &&
                            (panel.tap.d | panel.tap.h | panel.tap.w) == 0;
  ThreadSums sums;
  float of_input = 0;
  wait_for_earlier_kernels();
  // The first turns only load. One loop for both keeps one copy of the loads in the code.
  constexpr int ahead = config::stages - 1;
  NO_UNROLL
  for (UIndex turn = 0, next = panel.split; next < tiles + ahead * split_sums.splits;
       ++turn, next += split_sums.splits) {
    wait_copies<ahead - 1>();
    __syncthreads();
    if (next < tiles) {
      const Tile tile(sizes, next);
      Stage& stage = shared.stages[turn % config::stages];
      start_loading<tiling.input>(tile.in_input(sizes, panel), stage.patch.data(), input_of(args));
      start_loading<tiling.gradient>(tile.in_gradient(sizes, panel), stage.gradients.data(),
                                     gradient_of(args));
    }
    commit_copies();
    if (turn < ahead) continue;
    const Tile tile(sizes, next - ahead * split_sums.splits);
    const Stage& stage = shared.stages[(turn - ahead) % config::stages];
    if constexpr (sums_input && tiling.bias_parts > 0) {
      if (gives_biases) of_input += sum_of_patch(stage.patch.data(), sizes, tile);
    }
    if (multiplies)
      sums.add_tile(stage.patch.data(), stage.gradients.data(), first, sizes, tile, gives_biases);
  }

  const bool exchanges = tiling.slice_pitch > 0 || gives_biases;
  float* const biases = shared.exchange + tiling.threads.slice * tiling.slice_pitch;
  if (exchanges) __syncthreads();
  if (multiplies) store_sums(args, panel, first, sums, shared.exchange);
  if (gives_biases && sums_input && threadIdx.x < tiling.bias_parts * block_biases)
    biases[threadIdx.x] = of_input;
  if (gives_biases && !sums_input && multiplies &&
      (first.channel | first.tap.d | first.tap.h | first.tap.w) == 0) {
    UNROLL
    for (int f = 0; f < config::filters; ++f)
      biases[first.slice * block_biases + first.group * group_biases + first.filter + own_filter(f)] =
          sums.biases[f];
  }
  if (exchanges) __syncthreads();
  if constexpr (tiling.slice_pitch > 0) join_slices(args, panel, shared.exchange);
  if (gives_biases) join_biases(args, panel, biases, bias_gradient);
}
