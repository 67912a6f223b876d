// chain.fma: every stage of a chain in f32 for one tile of its output, by FMA.
// Block: one tile. Each stage leaves all that the next one reads in shared memory.
// Thread: a few points and channels of a stage, or a part of their terms, so that even a tile of a few pixels
// keeps the whole block busy. Its weights come to registers while the stage before runs.
// It is for small images and for gates, whose time as separate layers is that of their launches.
#include "device/kernel/predicated.cuh"
#include "variants/chain/fma/job.cuh"

INLINE void stage_input_tile(const Tile& tile) {
  using L = StageLayer<0>;
  constexpr FmaStage d = design.stages[0];
  constexpr int width = L::layout == Layout::nhwc ? d.depth : 1;
  const KernelArgs args = tile.args_of<0>();
  const Sizes sizes = sizes_of<L>(args);
  const Strides strides = input_strides<L>(sizes);
  const Point first = tile.first_point<-1>();
  constexpr u32 count = d.input_rows() * d.input_columns() * (L::c / width);
  UNROLL_BY(2)
  for (u32 start = 0; start < count; start += config::threads) {
    UIndex rest = start + threadIdx.x;
    if (rest >= count) continue;
    const int channel = take(rest, L::c / width) * width, x = take(rest, d.input_columns()), y = rest;
    const bool valid = inside(first.y + y, sizes.in.h) && inside(first.x + x, sizes.in.w);
    const Index offset = strides.pixel(tile.item, 0, first.y + y, first.x + x) + channel * strides.channel;
    stage_input<width, L>(buffer_of<0>() + input_offset<0>({y, x}, channel), args, valid ? offset : 0, valid);
  }
}

// All that a job reads from global memory, but for residuals.
template <int s>
struct Constants {
  using L = StageLayer<s>;
  static constexpr int channels = design.stages[s].own_channels(), vector = design.stages[s].weight_vector();
  static constexpr int vectors = design.stages[s].own_weights() / vector;
  // The channels whose outputs and vectors are adjacent.
  static constexpr int together =
      s < last_stage || (L::out_layout == Layout::nhwc && !L::spec.shuffles) ? channels : 1;

  Vector<float, vector> weights[vectors];
  Epilogue<together, L> epilogues[channels / together];
  Prologue<channels, StageLayer<smaller(s + 1, last_stage)>> of_next_stage;

  INLINE Constants(const Tile& tile, const Job<s>& job) {
    constexpr FmaStage d = design.stages[s];
    if (!job.is_for_this_warp()) return;
    const float* const first =
        packed_weights_of<float>(tile.args) + d.weights_start / sizeof(float) + job.first_weight;
    UNROLL
    for (int i = 0; i < vectors; ++i)
      weights[i] = load_global<vector>(first + i * d.column_groups * d.lanes.count() * vector);
    UNROLL
    for (int i = 0; i < channels / together; ++i)
      epilogues[i] = Epilogue<together, L>(tile.args_of<s>(), job.first_channel + i * L::shuffled_phases);
    if constexpr (s < last_stage) {
      of_next_stage = Prologue<channels, StageLayer<s + 1>>([&]<StepKey key>() {
        return load_global<channels>(vector_of<key>(tile.args_of<s + 1>()) + job.first_channel);
      });
    }
  }
};

// Adds up the sums of the lanes of a split. At each level a lane hands over half of those that it has left.
template <int count, int split>
INLINE void add_and_share_out(float* sums) {
  if constexpr (count == 1) {
    sums[0] = sum_across_lanes<split>(sums[0]);
  } else if constexpr (split > 1) {
    const bool is_upper = (threadIdx.x & split / 2) != 0;
    UNROLL
    for (int i = 0; i < count / 2; ++i) {
      const float lower = sums[i], upper = sums[i + count / 2];
      sums[i] = (is_upper ? upper : lower) + shuffle_xor(is_upper ? lower : upper, split / 2);
    }
    add_and_share_out<count / 2, split / 2>(sums);
  }
}

// Beyond the image it hands on zeros, which are the next stage's padding.
template <int s>
INLINE void finish(const Tile& tile, const Job<s>& job, const Constants<s>& constants, const float* sums) {
  using L = StageLayer<s>;
  constexpr FmaStage d = design.stages[s];
  constexpr int channels = Constants<s>::channels, together = Constants<s>::together;
  UNROLL
  for (int point = 0; point < d.own_points(); ++point, sums += channels) {
    const Point further = job.point_at(point, 0);
    const bool is_own = (job.own >> point & 1) != 0, is_in_image = (job.in_image >> point & 1) != 0;
    if constexpr (s < last_stage) {
      float values[channels];
      UNROLL
      for (int i = 0; i < channels; ++i) {
        const float value = constants.of_next_stage.apply(i, constants.epilogues[0].apply(i, sums[i]));
        values[i] = is_in_image ? value : 0.0f;
      }
      if (is_own)
        store_shared(buffer_of<s + 1>() + job.first_result + input_offset<s + 1>(further),
                     Vector<float, channels>::from(values));
    } else if (is_own && is_in_image) {
      const Strides strides = output_strides<L>(sizes_of<L>(tile.args));
      const Index first =
          job.first_result + strides.pixel(0, 0, further.y * d.h.phases, further.x * d.w.phases);
      UNROLL
      for (int i = 0; i < channels; i += together)
        store_outputs<together>(tile.args_of<s>(), first + i * strides.channel, sums + i,
                                constants.epilogues[i]);
    }
  }
}

// Where a phase lacks a tap, its zeros meet zeros, and so no Inf. A branch would keep loads from overlapping.
template <int s>
INLINE void run_job(const Tile& tile, const Job<s>& job, const Constants<s>& constants) {
  constexpr FmaStage d = design.stages[s];
  constexpr int terms = d.depth * d.width, vector = d.weight_vector();
  constexpr bool taps_vary = StageLayer<s>::transposed && d.steps.h * d.steps.w > 1;
  if (!job.is_for_this_warp()) return;
  const float* const first = buffer_of<s>() + job.first_input;
  float sums[d.points * d.width] = {};
  if (job.taps != 0) {
    UNROLL
    for (int i = 0; i < d.steps.count() * d.points; ++i) {
      const int step = i / d.points;
      const Point point = job.point_at(i % d.points, 0);
      const float* const place = first + (Unit<s>::of_step(step).offset() +
                                          input_offset<s>({point.y * d.h.step, point.x * d.w.step}));
      const auto inputs = taps_vary
                              ? load_shared_if<d.depth>((job.taps >> step / d.steps.pieces & 1) != 0, place)
                              : load_shared<d.depth>(place);
      UNROLL
      for (int j = 0; j < terms; ++j) {
        float& sum = sums[i % d.points * d.width + j % d.width];
        sum = fmaf(inputs[j / d.width], constants.weights[(step * terms + j) / vector][j % vector], sum);
      }
    }
  }
  add_and_share_out<d.points * d.width, d.split>(sums);
  finish(tile, job, constants, sums);
}

template <int s>
INLINE void run_stages(const Tile& tile, const Jobs<s>& jobs, const Constants<s>& constants) {
  if constexpr (s < last_stage) {
    const Constants<s + 1> next(tile, jobs.later.first);
    if constexpr (s == 0) wait_copies<0>();
    __syncthreads();
    run_job(tile, jobs.first, constants);
    run_stages(tile, jobs.later, next);
  } else {
    __syncthreads();
    run_job(tile, jobs.first, constants);
  }
}

KERNEL_OF(chain_fma, config::threads, 1, KERNEL_ARGUMENT(KernelArgs) args,
          KERNEL_ARGUMENT(Operands) operands) {
  const Tile tile = Tile::numbered(args, operands, blockIdx.x, {config::tile_h, config::tile_w});
  const Jobs<0> jobs(tile);
  if (!has_arguments(args, operands)) return;
  wait_for_earlier_kernels();
  stage_input_tile(tile);
  commit_copies();
  run_stages(tile, jobs, Constants<0>(tile, jobs.first));
}

template <int s = 0>
INLINE void pack_stage(const KernelArgs& args, int wanted) {
  constexpr int count = design.stages[s].weights();
  if (s == wanted) {
    pack_weights<float>(args, count, [&](UIndex number) {
      constexpr FmaStage d = design.stages[s];
      const int in_vector = take(number, d.weight_vector()), lane = take(number, d.lanes.count());
      const ColumnGroup<s> columns(take(number, d.column_groups));
      UIndex own = number * d.weight_vector() + in_vector;
      const int column = take(own, d.width), channel = take(own, d.depth);
      const Unit<s> unit = Unit<s>::of_lane(lane) + Unit<s>::of_step(own);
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
