// The end of direct.fma: joining the parts of split sums, and storing them.
#pragma once

#include "variants/common/epilogue.cuh"
#include "variants/direct/fma_work.cuh"

// What one thread computes.
struct Tile {
  Bank bank;
  Index item;
  Slices slices;
  Rows rows;
  Columns columns;
  bool exists;
};

// Sums are kept in the output's order, so that a run of them is one store.
constexpr bool planar_output = geometry.planar_output;
constexpr int run = geometry.run;
constexpr int sum_count = geometry.sums;
constexpr int run_count = sum_count / run;

INLINE constexpr int sum_index(int row, int column, int filter) {
  const int pixel = row * Columns::outputs + column;
  return planar_output ? filter * Rows::outputs * Columns::outputs + pixel : pixel * config::filters + filter;
}

// The inverse of sum_index(), for the first sum of a run.
struct RunStart {
  int row, column, filter;

  INLINE explicit RunStart(UIndex number) {
    if constexpr (!planar_output) filter = take(number, config::filters / run) * run;
    column = planar_output ? take(number, Columns::outputs / run) * run : take(number, Columns::outputs);
    row = take(number, Rows::outputs);
    if constexpr (planar_output) filter = number;
  }
};

// Where a tile's runs go. Each is a constant distance from one address, and only its store is conditional,
// which keeps a long epilogue free of branches.
class Destination {
 public:
  INLINE Destination(const KernelArgs& args, const Extents& e, const Tile& tile)
      : bank_(tile.bank), strides_(output_strides(e)) {
    const Index z = tile.slices.first_output(), y = tile.rows.first_output(), x = tile.columns.first_output();
    const OutOffset offset = strides_.pixel(tile.item, z, y, x) + bank_.group * strides_.group +
                             bank_.first_in_group * strides_.channel;
    output_ = kept(output_of(args) + offset_in(offset));
    ASSUME_GLOBAL(output_);
    residuals_ = residuals_from(args, offset, [](const Out* address) { return kept(address); });
    rows_left_ = tile.exists && z < e.out.d ? e.out.h - y : 0;
    columns_left_ = e.out.w - x;
  }

  template <int channels>
  INLINE void store(int number, const float* sums, const Epilogue<channels>& epilogue) const {
    const RunStart at(number);
    const Index y = Rows::distance(at.row), x = Columns::distance(at.column);
    const OutOffset offset = strides_.pixel(0, 0, y, x) + at.filter * strides_.channel;
    const bool valid = bank_.has(at.filter) && y < rows_left_ && x < columns_left_;

    const auto residual = load_residual<run>(residuals_, offset, valid);
    float values[run];
    UNROLL
    for (int i = 0; i < run; ++i) values[i] = kept(epilogue.apply(i % channels, sums[i], residual[i]));
    if (valid) store_global(output_ + offset_in(offset), Vector<Out, run>::from(values));
  }

 private:
  Bank bank_;
  OutStrides strides_;
  Out* output_;
  KernelArgs residuals_;
  Index rows_left_, columns_left_;
};

// Made before the main loop, which hides the latency of the epilogue's constants.
class Output {
 public:
  INLINE Output(const KernelArgs& args, const Tile& tile, int part) : part_(part) {
    UNROLL
    for (int i = 0; i < epilogue_count; ++i) {
      const int filter = config::split == 1 ? i * run_channels : RunStart(part + i * config::split).filter;
      epilogues_[i] = Epilogue<run_channels>(args, tile.bank.channel(filter));
    }
  }

  INLINE void store(const KernelArgs& args, const Extents& e, const Tile& tile, const float* sums) const {
    const Destination destination(args, e, tile);
    if constexpr (config::split == 1) {
      UNROLL
      for (int i = 0; i < run_count; ++i)
        destination.store(i, sums + i * run, epilogues_[RunStart(i).filter / run_channels]);
    } else {
      join_and_store(destination, sums);
    }
  }

 private:
  static constexpr int run_channels = planar_output ? 1 : run;
  static constexpr int own_runs = ceil_div(run_count, config::split);
  static constexpr int epilogue_count = config::split == 1 ? config::filters / run_channels : own_runs;

  // The parts of a tile leave their sums in shared memory, then each adds up and stores some of the runs.
  INLINE void join_and_store(const Destination& destination, const float* sums) const {
    constexpr int pitch = geometry.sums_pitch;
    constexpr int part_pitch = pitch * (geometry.pixels_first ? threads / config::split : 1);
    float* const own = shared().sums.data() + threadIdx.x * pitch;
    UNROLL
    for (int i = 0; i < sum_count; i += run) store_shared(own + i, Vector<float, run>::from(sums + i));
    constexpr bool within_warp =
        !geometry.pixels_first && warp_size % config::split == 0 && threads % warp_size == 0;
    within_warp ? __syncwarp() : __syncthreads();

    UNROLL
    for (int i = 0; i < own_runs; ++i) {
      const int number = part_ + i * config::split;
      if (number >= run_count) break;
      float total[run];
      UNROLL
      for (int part = 0; part < config::split; ++part) {
        const auto partial = load_shared<run>(own - part_ * part_pitch + number * run + part * part_pitch);
        UNROLL
        for (int j = 0; j < run; ++j) total[j] = part == 0 ? partial[j] : total[j] + partial[j];
      }
      destination.store(number, total, epilogues_[i]);
    }
  }

  Epilogue<run_channels> epilogues_[epilogue_count];
  int part_;
};
