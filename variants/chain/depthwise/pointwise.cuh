// The pointwise stages, as products of pixels by channels on tensor cores.
#pragma once

#include "device/kernel/predicated.cuh"
#include "device/kernel/tensor_core.cuh"
#include "variants/chain/depthwise/block.cuh"

// The functions here are templates, so that a stage which the chain lacks is never compiled.
using convtune::chain::group_columns;
using convtune::chain::group_step_bytes;

template <bool of_expansion>
inline constexpr Pointwise pointwise = of_expansion ? design.expand : design.project;

// A warp's job. Packing orders a group's columns so that each thread gets four adjacent channels.
template <bool of_expansion>
class PointwiseJob {
 public:
  static constexpr int rows = pointwise<of_expansion>.rows;
  static constexpr int count = pointwise<of_expansion>.row_jobs() * pointwise<of_expansion>.group_jobs();

  INLINE explicit PointwiseJob(u32 number) {
    constexpr Pointwise p = pointwise<of_expansion>;
    first_pixel_ = number / p.group_jobs() * 16 * rows, first_group_ = number % p.group_jobs() * p.job_groups;
  }

  // That of this thread's i-th four sums. It may lie beyond the block's.
  INLINE u32 pixel(int i) const { return first_pixel_ + 8 * i + lane_index() / 4; }

  // Calls finish(the first of this thread's channels, its sums as [2 * rows][4]) for each group.
  template <class Finish>
  INLINE void run(Finish finish) const {
    constexpr Pointwise p = pointwise<of_expansion>;
    constexpr bool holds_inputs = p.holds_inputs();
    const In* starts[rows];
    u32 inputs[holds_inputs ? p.steps() : 1][rows][4];
    UNROLL
    for (int row = 0; row < rows; ++row) {
      starts[row] = pixel_in(p.input, smaller(first_pixel_ + 16 * row + lane_index() % 16, p.pixels - 1u));
      UNROLL
      for (int step = 0; step < (holds_inputs ? p.steps() : 0); ++step)
        load(inputs[step][row], starts[row], step);
    }
    [[maybe_unused]] constexpr int unrolled = rows * p.steps() <= 4 ? 3 : 1;
    // NVRTC 13.0 drops the test of a loop whose count varies, if it is told to unroll by the most that it can
    // be.
    UNROLL_BY(unrolled)
    for (int i = 0; i < p.job_groups; ++i) {
      const int group = first_group_ + i;
      if (p.groups % p.job_groups != 0 && group >= p.groups) break;
      const u32* const weights =
          shared_memory<u32>(p.shared_weights_start + group * p.steps() * group_step_bytes) +
          4 * lane_index();
      float products[rows][2][4] = {};
      UNROLL
      for (int step = 0; step < p.steps(); ++step) {
        const auto fragments = load_shared<4>(weights + step * group_step_bytes / 4);
        UNROLL
        for (int row = 0; row < rows; ++row) {
          u32* const own = inputs[holds_inputs ? step : 0][row];
          if constexpr (!holds_inputs) load(own, starts[row], step);
          UNROLL
          for (int tile = 0; tile < 2; ++tile) {
            is_whole(step) ? mma<In>(products[row][tile], own, fragments.words + 2 * tile)
                           : mma_half_depth<In>(products[row][tile], own, fragments.words + 2 * tile);
          }
        }
      }
      float sums[2 * rows][4];
      UNROLL
      for (int j = 0; j < 8 * rows; ++j)
        sums[j / 4][j % 4] = products[j / 8][j / 2 % 2][j / 4 % 2 * 2 + j % 2];
      finish(group * group_columns + lane_index() % 4 * 4, sums);
    }
  }

 private:
  static INLINE bool is_whole(int step) {
    constexpr int chunks = pointwise<of_expansion>.chunks;
    return 2 * step + 1 < chunks;
  }
  static INLINE void load(u32* words, const In* pixel, int step) {
    const In* const first = pixel + 2 * step * per_chunk;
    is_whole(step) ? load_matrices<4>(words, first + lane_index() / 16 * per_chunk)
                   : load_matrices<2>(words, first);
  }

  u32 first_pixel_;
  int first_group_;
};

template <bool of_expansion, class Visit>
INLINE void for_own_jobs(Visit visit) {
  NO_UNROLL
  for (u32 number = warp_index(); number < PointwiseJob<of_expansion>::count;
       number += config::threads / warp_size)
    visit(PointwiseJob<of_expansion>(number));
}

template <bool of_expansion = true>
INLINE void expand(const Block& block) {
  const Dims size = sizes_of<Depthwise>(block.args).in;
  const Point corner = block.first_in_image();
  for_own_jobs<of_expansion>([&](const auto& job) {
    constexpr DepthwiseChain d = design;
    constexpr int count = 2 * PointwiseJob<of_expansion>::rows;
    In* places[count];
    bool is_read[count];
    UNROLL
    for (int i = 0; i < count; ++i) {
      const int line = job.pixel(i) / d.image_columns;
      const int y = corner.y + line, x = corner.x + job.pixel(i) % d.image_columns;
      const int row = y - block.first_input.y, column = x - block.first_input.x;
      is_read[i] = y < size.h && x < size.w && row < d.input_rows && column < d.input_columns;
      places[i] = pixel_in(d.hidden, row * d.input_columns + column);
    }
    job.run([&](int channel, const auto& sums) {
      const auto epilogue = shared_epilogue<0, 4>(channel);
      UNROLL
      for (int i = 0; i < count; ++i) {
        const Vector<In, 4> values{finished_pair(epilogue, 0, sums[i]).words[0],
                                   finished_pair(epilogue, 2, sums[i] + 2).words[0]};
        if (is_read[i]) store_shared(places[i] + channel, values);
      }
    });
  });
}

// Leaves the sums over this block's slice in shared memory.
template <bool of_expansion = false>
INLINE void project() {
  for_own_jobs<of_expansion>([&](const auto& job) {
    job.run([&](int channel, const auto& sums) {
      constexpr DepthwiseChain d = design;
      UNROLL
      for (int i = 0; i < 2 * d.project.rows; ++i) {
        store_shared_if(job.pixel(i) < d.project.pixels, pixel_in<float>(d.sums, job.pixel(i)) + channel,
                        Vector<float, 4>::from(sums[i]));
      }
    });
  });
}

// Four outputs of the chain, with all that they need but their sums.
struct ProjectedOutputs {
  using L = StageLayer<last_stage>;
  static constexpr u32 per_pixel = L::k / 4, count = config::tile_h * config::tile_w * per_pixel;
  static constexpr u32 of_a_block = ceil_div(count, design.slices);

  bool exist;
  const float* sums;
  Index offset;
  Epilogue<4, L> epilogue;
  Residuals<4, L> residuals;

  INLINE ProjectedOutputs(const Block& block, u32 in_block) {
    constexpr Region region = design.sums;
    const KernelArgs args = block.args_of<last_stage>();
    const Sizes sizes = sizes_of<L>(args);
    const u32 number = block.slice_number * of_a_block + in_block, pixel = number / per_pixel;
    const int y = block.first.y + pixel / config::tile_w, x = block.first.x + pixel % config::tile_w;
    const int channel = number % per_pixel * 4;
    exist = in_block < of_a_block && number < count && y < sizes.out.h && x < sizes.out.w;
    sums = pixel_in<float>(region, pixel) + channel;
    offset = exist ? output_strides<L>(sizes).pixel(block.item, 0, y, x) + channel : 0;
    epilogue = Epilogue<4, L>(args, channel);
    residuals = load_residual<4, L>(args, offset, exist);
  }

  // The slices are added in their order, so that results do not vary.
  INLINE void store(const Block& block) const {
    if (!exist) return;
    constexpr int slices = design.slices;
    float totals[4];
    UNROLL
    for (int rank = 0; rank < slices; ++rank) {
      const auto part = load_of_slice<4>(rank, sums);
      UNROLL
      for (int i = 0; i < 4; ++i) totals[i] = rank == 0 ? part[i] : totals[i] + part[i];
    }
    store_global(output_of<L>(block.args) + offset, finished<4>(totals, residuals, epilogue));
  }
};

// Each block of the cluster finishes a share of the outputs.
template <bool of_expansion = false>
INLINE void project_and_store(const Block& block) {
  constexpr u32 rounds = ceil_div(ProjectedOutputs::of_a_block, config::threads);
  ProjectedOutputs outputs(block, threadIdx.x);  // early, so that the products hide its loads
  project<of_expansion>();
  wait_for_slices();
  UNROLL_BY(4)
  for (u32 round = 1; round < rounds; ++round) {
    const ProjectedOutputs next(block, round * config::threads + threadIdx.x);
    outputs.store(block);
    outputs = next;
  }
  outputs.store(block);
  leave_slices();
}
