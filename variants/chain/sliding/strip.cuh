// A warpgroup's strip of 64 pixels, and the sums of the output rows that are open in it.
#pragma once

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
constexpr int chunks = design.chunks, hidden_chunks = design.hidden_chunks, width = design.width;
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

// A thread's share of a row of the input.
struct Row {
  Fragment steps[design.first_steps()];
};

INLINE char* shared_weights() { return &swizzled_shared_as<char, 1>(); }

// Those of a pair of channels, for both halves of the pixels. One load then sets four sums.
INLINE float* first_sums(int pair) {
  constexpr int start = design.weight_bytes();
  return reinterpret_cast<float*>(shared_weights() + start) + 4 * pair;
}

INLINE void stage_first_sums(const KernelArgs& args) {
  if (!may_start_from_bias<First> || threadIdx.x >= 4 * hidden_chunks) return;
  const auto bias = Epilogue<2, First>(args, 2 * threadIdx.x).vectors[vector_number<StepKey::bias>];
  store_shared(first_sums(threadIdx.x),
               Vector<float, 4>{bias.words[0], bias.words[1], bias.words[0], bias.words[1]});
}

// The first stage runs one row ahead of the second, so that a row waits for the tensor cores only once.
class Strip {
 public:
  INLINE Strip(const KernelArgs& args, const Operands& operands, Index item, Point first_input)
      : args_(stage_args<0>(args, operands)), first_y_(first_input.y) {
    UNROLL
    for (int i = 0; i < hidden_chunks; ++i)
      epilogues_[i] = Epilogue<2, First>(args_, i * per_chunk + own_column());
    const Sizes sizes = sizes_of<First>(args);
    const int x = first_input.x + own_pixel();
    is_inside_[0] = inside(x, sizes.in.w), is_inside_[1] = inside(x + 8, sizes.in.w);
    offset_ = input_strides<First>(sizes).pixel(item, 0, first_y_, x) + own_column();
  }

  INLINE Row load(int row) const {
    const Strides strides = input_strides<First>(sizes_of<First>(args_));
    const Index offset = offset_ + strides.pixel(0, 0, row, 0);
    Row loaded{};
    UNROLL
    for (int i = 0; i < 2 * chunks; ++i) {
      const int channel = i / 2 * per_chunk;
      const bool exists = is_in_image(row) & is_inside_[i % 2] & (channel + own_column() < First::c);
      const Index further = strides.pixel(0, 0, 0, i % 2 * 8) + channel;
      loaded.steps[i / 4].words[i % 4] =
          (First::plain_input ? load_global_if<2>(exists, input_of<First>(args_) + offset + further)
                              : load_input<2, First>(args_, offset + further, exists))
              .words[0];
    }
    return loaded;
  }

  INLINE void start(Row first) {
    constexpr int columns = design.first_columns();
    Values values = {};
    restart_first_sums(values);
    sums_.write<0, width>(values);
    settle_all(first.steps);
    begin_products();
    multiply<0, first_products>(first.steps, 0, columns);
    await_sums(values);
    widen(0, values);
    sums_.write<0, width>(values);
  }

  // The window that starts at this row has its sums in `slot`, and those of earlier rows lie before it. Those
  // of the window that ends here go to `ended`. Pixels beside the image keep the zeros that they start with
  // there.
  INLINE void add(int row, int slot, Row next, float* ended) {
    constexpr SlidingChain d = design;
    settle_all(next.steps), settle_all(hidden_);
    begin_products();
    multiply<0, first_products>(next.steps, 0, d.first_columns());
    multiply<first_products, products>(
        hidden_, d.first_bytes() + (window_rows - 1 - slot) * slot_columns * weight_row_bytes,
        d.second_columns());
    Values values;
    await_sums(values);
    // Only the window's first row can have a phase without a tap, whose zeros must not pass an Inf on as NaN.
    if constexpr (window_rows * d.h.phases > Second::filter.h) {
      for_pairs_of(slot, values, [&](float* pair, int, int column, bool is_own) {
        UNROLL
        for (int i = 0; i < 2; ++i)
          pair[i] = is_own && Column(column + i).tap(0).h >= Second::filter.h ? 0.0f : pair[i];
      });
    }
    for_pairs_of((slot + 1) % window_rows, values, [&](float* pair, int half, int column, bool is_own) {
      store_shared_if(is_own & is_inside_[half], ended + (own_pixel() + 8 * half) * pitch + column,
                      Vector<float, 2>::from(pair));
      pair[0] = is_own ? 0.0f : pair[0], pair[1] = is_own ? 0.0f : pair[1];
    });
    widen(row + 1, values);
    sums_.write<0, width>(values);
  }

 private:
  static constexpr int first_products = design.first_products(),
                       products = first_products + design.second_products();
  using Sums = WarpgroupSums<In, width, products>;
  using Values = Sums::Values;

  // Half a warp stores at once, and every other pixel gives it all banks.
  static INLINE int own_pixel() {
    return threadIdx.x % warpgroup_size / warp_size * 16 + lane_index() / 4 % 4 * 2 + lane_index() / 16;
  }
  static INLINE int own_column() { return lane_index() % 4 * 2; }
  INLINE bool is_in_image(int row) const {
    return row < input_rows && inside(first_y_ + row, sizes_of<First>(args_).in.h);
  }

  // A thread's four sums among eight columns, which count through all products.
  static INLINE float* sums_of(Values& values, int column) {
    return values[column / width] + column % width / 2;
  }

  template <int count>
  static INLINE void settle_all(Fragment (&fragments)[count]) {
    UNROLL
    for (Fragment& fragment : fragments) settle(fragment);
  }

  template <int first, int end, int steps>
  INLINE void multiply(const Fragment (&inputs)[steps], int start, int columns) {
    const RowMatrix<weight_row_bytes> weights(shared_weights());
    UNROLL
    for (int step = 0; step < steps; ++step) {
      for_each_constant<first, end>([&]<int product>() {
        sums_.add_fragment<product>(
            inputs[step],
            weights + (start + (step * columns + (product - first) * width) * weight_row_bytes));
      });
    }
  }

  INLINE void await_sums(Values& values) const {
    commit_products();
    wait_products<0>();
    sums_.read(values);
  }

  // Calls visit(two sums, the half of the pixels, their first column in the slot, whether they are the
  // slot's) for each eight columns that the slot has a share of.
  template <class Visit>
  static INLINE void for_pairs_of(int slot, Values& values, Visit visit) {
    UNROLL
    for (int i = 0; i < (products - first_products) * width / 4; ++i) {
      const int first = i / 2 * 8 - slot * slot_columns;
      if (first <= -8 || first >= slot_columns) continue;
      const bool are_all_own = first >= 0 && first + 8 <= slot_columns;
      visit(sums_of(values, first_products * width + i / 2 * 8) + i % 2 * 2, i % 2, first + own_column(),
            are_all_own || inside(first + own_column(), slot_columns));
    }
  }

  static INLINE void restart_first_sums(Values& values) {
    UNROLL
    for (int chunk = 0; chunk < hidden_chunks; ++chunk) {
      const auto start = may_start_from_bias<First> ? load_shared<4>(first_sums(4 * chunk + lane_index() % 4))
                                                    : Vector<float, 4>{};
      UNROLL
      for (int i = 0; i < 4; ++i) sums_of(values, 8 * chunk)[i] = start[i];
    }
  }

  // Takes the first stage's sums to what the second multiplies. Above and below the image, that is zeros.
  INLINE void widen(int row, Values& values) {
    UNROLL
    for (int i = 0; i < 2 * hidden_chunks; ++i) {
      const Epilogue<2, First> rest =
          may_start_from_bias<First> ? without_bias(epilogues_[i / 2]) : epilogues_[i / 2];
      hidden_[i / 4].words[i % 4] = finished_pair(rest, 0, sums_of(values, i / 2 * 8) + i % 2 * 2).words[0];
    }
    if (!is_in_image(row)) {
      UNROLL
      for (Fragment& fragment : hidden_) fragment = {}, settle(fragment);  // which keeps this a branch
    }
    restart_first_sums(values);
  }

  KernelArgs args_;
  int first_y_;
  Index offset_;
  bool is_inside_[2];
  Epilogue<2, First> epilogues_[hidden_chunks];
  Fragment hidden_[design.second_steps()] = {};
  Sums sums_;
};
