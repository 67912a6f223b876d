// A warpgroup's strip of 64 pixels, and the sums of the output rows that are open in it.
#pragma once

#include "device/kernel/tensor_core.cuh"
#include "device/kernel/warp.cuh"
#include "device/kernel/warpgroup.cuh"
#include "variants/chain/common/stages.cuh"
#include "variants/chain/sliding/geometry.cuh"
#include "variants/common/input.cuh"
#include "variants/common/weights.cuh"

using convtune::chain::SlidingChain;
using convtune::chain::strip_pixels;
using convtune::chain::weight_row_bytes;
using First = StageLayer<0>;
using Second = StageLayer<1>;

inline constexpr SlidingChain design = FROM_HOST(SlidingChain);
constexpr int window_rows = design.h.taps, slot_columns = design.slot_columns(), pitch = design.pitch();
constexpr int chunks = design.chunks, hidden_chunks = design.hidden_chunks,
              depth_steps = design.depth_steps();
constexpr int input_rows = config::rows + window_rows - 1;

// One of a slot's columns.
struct Column {
  int position_w, phase_h, phase_w, channel;

  INLINE constexpr explicit Column(u32 number)
      : position_w(number / design.outputs),
        phase_h(number % design.outputs / Second::k / design.w.phases),
        phase_w(number % design.outputs / Second::k % design.w.phases),
        channel(number % Second::k) {}

  INLINE constexpr Triple<int> tap(int position_h) const {
    constexpr SlidingChain d = design;
    return {0, d.h.tap_at(phase_h, position_h), position_w < d.w.taps ? d.w.tap_at(phase_w, position_w) : -1};
  }
};

// A thread's share of a row, as [chunk][half of the pixels].
struct Row {
  u32 words[chunks * 2];
};

class Strip {
 public:
  INLINE Strip(const KernelArgs& args, const Operands& operands, Index item, Point first_input)
      : args_(stage_args<0>(args, operands)), first_y_(first_input.y) {
    const u32* const weights = packed_weights_of<u32>(args) + lane_index();
    UNROLL
    for (int i = 0; i < hidden_chunks * chunks; ++i)
      weights_[i] = load_global<1>(weights + i * warp_size).words[0];
    UNROLL
    for (int i = 0; i < hidden_chunks; ++i)
      epilogues_[i] = Epilogue<2, First>(args_, i * per_chunk + own_column());
    const Sizes sizes = sizes_of<First>(args);
    const int x = first_input.x + own_pixel();
    is_inside_[0] = inside(x, sizes.in.w), is_inside_[1] = inside(x + 8, sizes.in.w);
    offset_ = input_strides<First>(sizes).pixel(item, 0, first_y_, x) + own_column();
    sums_.clear();
  }

  INLINE Row load(int row) const {
    const Strides strides = input_strides<First>(sizes_of<First>(args_));
    const Index offset = offset_ + strides.pixel(0, 0, row, 0);
    Row loaded;
    UNROLL
    for (int i = 0; i < 2 * chunks; ++i) {
      const int channel = i / 2 * per_chunk;
      const bool exists = is_in_image(row) & is_inside_[i % 2] & (channel + own_column() < First::c);
      const Index further = strides.pixel(0, 0, 0, i % 2 * 8) + channel;
      loaded.words[i] =
          (First::plain_input ? load_global_if<2>(exists, input_of<First>(args_) + offset + further)
                              : load_input<2, First>(args_, offset + further, exists))
              .words[0];
    }
    return loaded;
  }

  // The window that starts at this row has its sums in `slot`, and those of earlier rows lie before it.
  INLINE void add(int row, const Row& inputs, int slot) {
    constexpr int step_bytes = design.weight_columns() * weight_row_bytes;
    if (!is_in_image(row)) return;
    Fragment hidden[depth_steps] = {};
    UNROLL
    for (int chunk = 0; chunk < hidden_chunks; ++chunk)
      widen(hidden[chunk / 2].words + chunk % 2 * 2, inputs, chunk);
    UNROLL
    for (Fragment& fragment : hidden) settle(fragment);
    const RowMatrix<weight_row_bytes> weights(second_weights());
    begin_products();
    UNROLL
    for (int step = 0; step < depth_steps; ++step) {
      sums_.add_fragment<0>(
          hidden[step],
          weights + (step * step_bytes + (window_rows - 1 - slot) * slot_columns * weight_row_bytes));
    }
    commit_products();
    wait_products<0>();
  }

  // After add(). Stores the sums of the window that ends at that row, and clears them for the next. Pixels
  // beside the image keep the zeros that they start with.
  INLINE void hand_over(int slot, float* row) {
    Sums::Values values;
    sums_.read(values);
    // Only the window's first row can have a phase without a tap, whose zeros must not pass an Inf on as NaN.
    if constexpr (window_rows * design.h.phases > Second::filter.h) {
      for_pairs_of(slot, values, [&](float* pair, int, int column, bool is_own) {
        UNROLL
        for (int i = 0; i < 2; ++i)
          pair[i] = is_own && Column(column + i).tap(0).h >= Second::filter.h ? 0.0f : pair[i];
      });
    }
    for_pairs_of((slot + 1) % window_rows, values, [&](float* pair, int half, int column, bool is_own) {
      store_shared_if(is_own & is_inside_[half], row + (own_pixel() + 8 * half) * pitch + column,
                      Vector<float, 2>::from(pair));
      pair[0] = is_own ? 0.0f : pair[0], pair[1] = is_own ? 0.0f : pair[1];
    });
    sums_.write<0, design.columns()>(values);
  }

  static INLINE char* second_weights() { return &swizzled_shared_as<char, 1>(); }

 private:
  using Sums = WarpgroupSums<In, design.columns(), 1>;

  // Half a warp stores at once, and every other pixel gives it all banks.
  static INLINE int own_pixel() {
    return threadIdx.x % warpgroup_size / warp_size * 16 + lane_index() / 4 % 4 * 2 + lane_index() / 16;
  }
  static INLINE int own_column() { return lane_index() % 4 * 2; }
  INLINE bool is_in_image(int row) const {
    return row < input_rows && inside(first_y_ + row, sizes_of<First>(args_).in.h);
  }

  // Calls visit(two sums, the half of the pixels, their first column in the slot, whether they are the
  // slot's) for each eight columns that the slot has a share of.
  template <class Visit>
  static INLINE void for_pairs_of(int slot, Sums::Values& values, Visit visit) {
    UNROLL
    for (int i = 0; i < Sums::per_product; i += 2) {
      const int first = i / 4 * 8 - slot * slot_columns;
      if (first <= -8 || first >= slot_columns) continue;
      const bool are_all_own = first >= 0 && first + 8 <= slot_columns;
      visit(values[0] + i, i / 2 % 2, first + own_column(),
            are_all_own || inside(first + own_column(), slot_columns));
    }
  }

  INLINE void widen(u32* hidden, const Row& inputs, int chunk) const {
    float sums[4] = {};
    UNROLL
    for (int first = 0; first < chunks; first += 2) {
      const u32* const weights = weights_ + chunk * chunks + first;
      first + 1 < chunks ? mma<In>(sums, inputs.words + 2 * first, weights)
                         : mma_half_depth<In>(sums, inputs.words + 2 * first, weights);
    }
    hidden[0] = finished_pair(epilogues_[chunk], 0, sums).words[0];
    hidden[1] = finished_pair(epilogues_[chunk], 0, sums + 2).words[0];
  }

  KernelArgs args_;
  int first_y_;
  Index offset_;
  bool is_inside_[2];
  u32 weights_[hidden_chunks * chunks];
  Epilogue<2, First> epilogues_[hidden_chunks];
  Sums sums_;
};
