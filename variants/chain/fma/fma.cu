// chain.fma: every stage of a chain in f32 for one tile of its output, by FMA.
// Block: one tile. Each stage leaves all that the next one reads in shared memory.
// Thread: a few points and channels of a stage, or a part of their terms, so that even a tile of a few pixels
// keeps the whole block busy. It multiplies nothing that a layer would not.
// It is for small images, whose time as separate layers is that of their launches.
#include "variants/chain/common/warm_cache.cuh"
#include "variants/chain/fma/geometry.cuh"
#include "variants/common/input.cuh"
#include "variants/common/weights.cuh"

using convtune::chain::FmaChain;
using convtune::chain::FmaStage;

inline constexpr FmaChain design = FROM_HOST(FmaChain);

struct Tile {
  const KernelArgs& args;
  const Operands& operands;
  Index item;
  Point first_of_last_stage;

  // Of the stage's input. After the last stage, it is that one's first point.
  template <int s>
  INLINE Point first_pixel() const {
    if constexpr (s > last_stage) {
      return first_of_last_stage;
    } else {
      constexpr FmaStage d = design.stages[s];
      const Point point = first_pixel<s + 1>();
      return {d.h.first_input(point.y), d.w.first_input(point.x)};
    }
  }
};

template <int s>
INLINE float* input_at(int y, int x) {
  constexpr FmaStage d = design.stages[s];
  return shared_memory<float>(d.buffer_start) + (y * d.input_columns() + x) * d.pitch;
}

template <int s>
struct ColumnGroup {
  int channel, phase_h, phase_w;

  INLINE explicit ColumnGroup(UIndex number) {
    constexpr FmaStage d = design.stages[s];
    channel = take(number, StageLayer<s>::k / d.width) * d.width, phase_w = take(number, d.w.phases),
    phase_h = take(number, d.h.phases);
  }
};

template <int s>
struct Unit {
  int channel, y, x;  // in the group, and in the window

  INLINE explicit Unit(UIndex number) {
    constexpr FmaStage d = design.stages[s];
    channel = take(number, d.pieces) * d.depth, x = take(number, d.w.taps), y = number;
  }

  INLINE Triple<int> tap(const ColumnGroup<s>& columns) const {
    constexpr FmaStage d = design.stages[s];
    return {0, d.h.tap_at(columns.phase_h, y), d.w.tap_at(columns.phase_w, x)};
  }
};

INLINE void stage_input_tile(const Tile& tile) {
  using L = StageLayer<0>;
  constexpr FmaStage d = design.stages[0];
  constexpr int width = L::layout == Layout::nhwc ? d.depth : 1;
  const KernelArgs args = stage_args<0>(tile.args, tile.operands);
  const Sizes sizes = sizes_of<L>(args);
  const Strides strides = input_strides<L>(sizes);
  const Point first = tile.first_pixel<0>();
  UNROLL_BY(2)
  for (u32 number = threadIdx.x; number < d.input_rows() * d.input_columns() * (L::c / width);
       number += config::threads) {
    UIndex rest = number;
    const int channel = take(rest, L::c / width) * width, x = take(rest, d.input_columns()), y = rest;
    const bool valid = inside(first.y + y, sizes.in.h) && inside(first.x + x, sizes.in.w);
    const Index offset = strides.pixel(tile.item, 0, first.y + y, first.x + x) + channel * strides.channel;
    stage_input<width, L>(input_at<0>(y, x) + channel, args, valid ? offset : 0, valid);
  }
}

// Beyond the image it hands on zeros, which are the next stage's padding.
template <int s>
INLINE void finish(const Tile& tile, Point point, const ColumnGroup<s>& columns, const float* sums) {
  using L = StageLayer<s>;
  constexpr FmaStage d = design.stages[s];
  const KernelArgs args = stage_args<s>(tile.args, tile.operands);
  const Sizes sizes = sizes_of<L>(args);
  const Point first = tile.first_pixel<s + 1>();
  const int y = d.h.output_at(first.y + point.y, columns.phase_h),
            x = d.w.output_at(first.x + point.x, columns.phase_w);
  const bool is_in_image = inside(y, sizes.out.h) && inside(x, sizes.out.w);
  if constexpr (s < last_stage) {
    const Epilogue<d.width, L> epilogue(args, columns.channel);
    const Prologue<d.width, StageLayer<s + 1>> prologue([&]<StepKey key>() {
      return load_global<design.stages[s].width>(vector_of<key>(stage_args<s + 1>(tile.args, tile.operands)) +
                                                 columns.channel);
    });
    float values[d.width];
    UNROLL
    for (int i = 0; i < d.width; ++i)
      values[i] = is_in_image ? prologue.apply(i, epilogue.apply(i, sums[i])) : 0.0f;
    store_shared(input_at<s + 1>(point.y, point.x) + columns.channel, Vector<float, d.width>::from(values));
  } else if (is_in_image) {
    constexpr int width = L::out_layout == Layout::nhwc && !L::spec.shuffles ? d.width : 1;
    const Strides strides = output_strides<L>(sizes);
    UNROLL
    for (int i = 0; i < d.width; i += width) {
      const int channel = columns.channel + i;
      const Epilogue<width, L> epilogue(
          args, written_channel<L>(channel, columns.phase_h - d.h.shift, columns.phase_w - d.w.shift));
      store_outputs<width>(args, strides.pixel(tile.item, 0, y, x) + channel * strides.channel, sums + i,
                           epilogue);
    }
  }
}

// A thread beyond the stage's repeats the last job, since all lanes must take part in a shuffle.
template <int s>
INLINE void run_job(const Tile& tile, u32 thread) {
  using L = StageLayer<s>;
  constexpr FmaStage d = design.stages[s];
  constexpr u32 count = d.points_h * d.points_w, steps = ceil_div(d.units(), d.split);
  UIndex rest = smaller(thread / d.split, d.threads() / d.split - 1u);
  const u32 part = thread % d.split, first_point = take(rest, d.point_groups()), column_group = rest;
  const ColumnGroup<s> columns(column_group);
  Point points[d.points];
  const float* windows[d.points];
  UNROLL
  for (int i = 0; i < d.points; ++i) {
    const int number = smaller(first_point + i * d.point_groups(), count - 1);
    points[i] = {number / d.points_w, number % d.points_w};
    windows[i] = input_at<s>(points[i].y * d.h.step, points[i].x * d.w.step) +
                 columns.channel / L::k_per_group * L::c_per_group;
  }
  const float* const weights = packed_weights_of<float>(tile.args) + d.weights_start / sizeof(float) +
                               (column_group * d.units() + part) * (d.depth * d.width);
  float sums[d.points][d.width] = {};
  [[maybe_unused]] constexpr int unrolled = smaller(steps, 64 / (d.points * d.width));
  UNROLL_BY(unrolled)
  for (u32 step = 0; step < steps; ++step) {
    const Unit<s> unit(step * d.split + part);
    if (d.units() % d.split != 0 && unit.y >= d.h.taps) continue;
    if (L::transposed && !is_weight<L>(0, 0, unit.tap(columns))) continue;
    const auto factors = load_global<d.depth * d.width>(weights + step * d.split * d.depth * d.width);
    const int offset =
        (unit.y * d.h.spacing * d.input_columns() + unit.x * d.w.spacing) * d.pitch + unit.channel;
    UNROLL
    for (int i = 0; i < d.points; ++i) {
      const auto inputs = load_shared<d.depth>(windows[i] + offset);
      UNROLL
      for (int j = 0; j < d.depth * d.width; ++j)
        sums[i][j % d.width] = fmaf(inputs[j / d.width], factors[j], sums[i][j % d.width]);
    }
  }
  UNROLL
  for (int i = 0; i < d.points * d.width; ++i)
    sums[i / d.width][i % d.width] = sum_across_lanes<d.split>(sums[i / d.width][i % d.width]);
  // The lanes share out the points again.
  UNROLL
  for (int first = 0; first < d.points; first += d.split) {
    Point point = points[first];
    float* const own = sums[first];
    UNROLL
    for (int i = 1; i < smaller(d.split, d.points); ++i) {
      point = part == i ? points[first + i] : point;
      UNROLL
      for (int j = 0; j < d.width; ++j) own[j] = part == i ? sums[first + i][j] : own[j];
    }
    if (thread < d.threads() && part < d.points && first_point + (first + part) * d.point_groups() < count)
      finish<s>(tile, point, columns, own);
  }
}

template <int s = 0>
INLINE void run_stages(const Tile& tile) {
  constexpr int threads = design.stages[s].threads();
  __syncthreads();
  NO_UNROLL
  for (int first = warp_index() * warp_size; first < threads; first += config::threads)
    run_job<s>(tile, first + lane_index());
  if constexpr (s < last_stage) run_stages<s + 1>(tile);
}

KERNEL_OF(chain_fma, config::threads, 1, KERNEL_ARGUMENT(KernelArgs) args,
          KERNEL_ARGUMENT(Operands) operands) {
  constexpr int tiles_h = design.tiles_h, tiles_w = design.tiles_w, weight_bytes = design.weight_bytes,
                spare = design.spare_start;
  UIndex number = blockIdx.x;
  const int x = take(number, tiles_w) * config::tile_w, y = take(number, tiles_h) * config::tile_h;
  const Tile tile{args, operands, static_cast<Index>(number), {y, x}};
  wait_for_earlier_kernels();
  warm_cache(args, operands, weight_bytes, shared_memory<u32>(spare));
  stage_input_tile(tile);
  commit_copies();
  wait_copies<0>();
  run_stages(tile);
}

template <int s = 0>
INLINE void pack_stage(const KernelArgs& args, int wanted) {
  constexpr int count = design.stages[s].weights();
  if (s == wanted) {
    pack_weights<float>(args, count, [&](UIndex number) {
      constexpr FmaStage d = design.stages[s];
      const int column = take(number, d.width), channel = take(number, d.depth);
      const Unit<s> unit(take(number, d.units()));
      const ColumnGroup<s> columns(number);
      const Triple<int> tap = unit.tap(columns);
      return source_weight<StageLayer<s>>(args, columns.channel + column, unit.channel + channel, 0, tap.h,
                                          tap.w);
    });
  }
  if constexpr (s < last_stage) pack_stage<s + 1>(args, wanted);
}

KERNEL_OF(chain_fma_pack, packing_threads, 1, KERNEL_ARGUMENT(KernelArgs) args, i64 stage_number) {
  pack_stage(args, static_cast<int>(stage_number) - 1);
}
