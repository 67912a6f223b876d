// A warp's weights, in the order of mma.sync's fragments, and one step of its product.
//
// A step reduces over 32 bytes, or over 16 if it is a half step.
#pragma once

#include "variants/common/split.cuh"
#include "variants/common/weights.cuh"
#include "variants/patch/shared.cuh"

constexpr int per_word = 4 / sizeof(In);

// A lane's weights for one step. They are stored as [access][lane][word], so that a warp's loads coalesce.
struct StepWeights {
  static constexpr int word_count = 2 * products, access_words = word_count % 4 == 0 ? 4 : 2;
  u32 words[word_count];
};

// What a row of the weights multiplies: a channel of the bundle, under a tap of the window.
struct Term {
  int channel;
  Triple<int> tap;
};

// For each of the first rows x taps of the window, the products that have a weight under it. A deconv's outer
// taps miss some phases. An axis counts only if it is covered whole.
template <int rows, int taps>
struct LiveProducts {
  u32 under[rows][taps] = {};

  INLINE constexpr LiveProducts() {
    constexpr int slices = columns.phase_products ? 1 : slices_per_bundle;
    constexpr bool known = phase_count > 1 && slices <= 2;
    for (int step = 0; step < rows * taps; ++step) {
      const int row = step / taps, tap = step % taps;
      if (!known) under[row][tap] = ~0u;
      for (int i = 0; known && i < slices * config::columns; ++i) {
        const int own = i / 4 % (2 * products);
        const Column column = column_at(i / config::columns, column_position(i % 4, own));
        const bool in_height =
            rows != window.h.taps || inside(window.h.tap_at(column.phase.h, row), layer::filter.h);
        const bool in_width =
            taps != window.w.taps || inside(window.w.tap_at(column.phase.w, tap), layer::filter.w);
        if (column.exists && in_height && in_width) under[row][tap] |= 1u << slot_of(own) / 2;
      }
    }
  }
};

// The first of its bundle's input channels that a column reads.
INLINE int first_input_of(const Column& column) {
  return column.channel / layer::k_per_group % columns.bundle_groups * layer::c_per_group;
}

INLINE Term term_of(const Column& column, int channel_in_group, Triple<int> tap) {
  return {first_input_of(column) + channel_in_group,
          {window.d.position_of(column.phase.d, tap.d), window.h.position_of(column.phase.h, tap.h),
           window.w.position_of(column.phase.w, tap.w)}};
}

// Column `number % 8` of product `number / 8`.
INLINE Column packed_column(u32 slice, int number) {
  return column_at(slice, column_position(number % 8 / 2, column_in_slot(number / 8 * 2 + number % 2)));
}

INLINE float weight_between(const KernelArgs& args, const Column& column, const Term& term) {
  if (!column.exists) return 0.0f;
  if (!inside(term.tap.d, window.d.taps) || !inside(term.tap.h, window.h.taps)) return 0.0f;
  if (!inside(term.tap.w, window.w.taps)) return 0.0f;
  const float weight =
      source_weight(args, column.channel, term.channel - first_input_of(column),
                    window.d.tap_at(column.phase.d, term.tap.d), window.h.tap_at(column.phase.h, term.tap.h),
                    window.w.tap_at(column.phase.w, term.tap.w));
  return layer::arithmetic == Arithmetic::tf32 ? __uint_as_float(to_tf32(weight)) : weight;
}

// The body of a packing kernel. Method::term_at(step, row) says what a row of a step multiplies.
template <class Method>
INLINE void pack_fragments(const KernelArgs& args) {
  constexpr UIndex count = UIndex{bundle_count} * slices_per_bundle * slice_words * per_word;
  pack_weights<In>(args, count, [&](UIndex rest) {
    const int in_word = take(rest, per_word), in_access = take(rest, StepWeights::access_words);
    const int lane = take(rest, warp_size);
    const int word =
        take(rest, StepWeights::word_count / StepWeights::access_words) * StepWeights::access_words +
        in_access;
    const int step = take(rest, step_count);

    const int words_per_product = Method::is_half_step(step) ? 1 : 2;
    const int product = word / words_per_product, column = lane / 4;
    if (product >= products) return 0.0f;
    const int row = (word % words_per_product * 4 + lane % 4) * per_word + in_word;
    return weight_between(args, packed_column(rest, 8 * product + column), Method::term_at(step, row));
  });
}

struct StepRow {
  u32 step, row;
};

// Where pack_fragments() put a weight of packed_column(slice, column). Method::row_of(term) is the inverse of
// term_at().
template <class Method>
INLINE UIndex packed_index(u32 slice, u32 column, const Term& term) {
  constexpr int width = StepWeights::access_words;
  const auto [step, row] = Method::row_of(term);
  const u32 word = column / 8 * (Method::is_half_step(step) ? 1 : 2) + row / per_word / 4;
  const u32 lane = column % 8 * 4 + row / per_word % 4;
  const u32 in_step = (word / width * warp_size + lane) * width + word % width;
  return (UIndex{slice} * slice_words + step * step_words + in_step) * per_word + row % per_word;
}

class Weights {
 public:
  // All threads of the block take part. Weights in shared memory arrive with the first patch.
  INLINE Weights(const KernelArgs& args, int first_slice, int column_warp) {
    const u32* block_weights = packed_weights_of<u32>(args) + Index{first_slice} * slice_words;
    const int own = column_warp * slice_words + lane_index() * StepWeights::access_words;
    if constexpr (config::weights == in_shared) {
      u32* copy = shared().weights.data();
      NO_UNROLL
      for (int i = 4 * threadIdx.x; i < config::column_warps * slice_words; i += 4 * threads)
        copy_async<16>(copy + i, block_weights + i);
      source_ = copy + own;
    } else {
      source_ = block_weights + own;
      UNROLL
      for (int step = 0; step < held_steps; ++step) held_[step] = load(step);
    }
    if constexpr (config::weights == streamed) {
      // One pass ahead hides the cache's latency, but not the memory's. The blocks of these columns share the
      // work.
      const u32 thread = blockIdx.x / columns.blocks * threads + threadIdx.x;
      NO_UNROLL
      for (u32 i = thread; i < config::column_warps * slice_words / 16;
           i += gridDim.x / columns.blocks * threads)
        prefetch_to_l2(block_weights + 16 * i);
    }
  }

  // Call it for every step of every pass, in order.
  INLINE StepWeights next(int pass, int step) {
    if constexpr (config::weights == in_shared) {
      return load(pass * input_path.pass_steps + step);
    } else if constexpr (config::weights == in_registers) {
      return held_[pass * input_path.pass_steps + step];
    } else {
      const StepWeights current = held_[step];
      held_[step] = load((pass + 1 < input_path.passes ? pass + 1 : 0) * input_path.pass_steps + step);
      return current;
    }
  }

 private:
  static constexpr int held_steps = config::weights == in_registers ? step_count
                                    : config::weights == streamed   ? input_path.pass_steps
                                                                    : 1;

  INLINE StepWeights load(int step) const {
    constexpr int width = StepWeights::access_words;
    StepWeights weights;
    UNROLL
    for (int first = 0; first < StepWeights::word_count; first += width) {
      const u32* address = source_ + step * step_words + first * warp_size;
      const auto piece =
          config::weights == in_shared ? load_shared<width>(address) : load_global<width>(address);
      UNROLL
      for (int i = 0; i < width; ++i) weights.words[first + i] = piece.words[i];
    }
    return weights;
  }

  const u32* source_;
  StepWeights held_[held_steps];
};

// The inputs of 16 strips at one point of each, for one step. A half step uses the first two words.
struct StepInputs {
  u32 words[4];
};

// [point of the strip][product][mma.sync's c]
using Sums = float[config::strip][products][4];

// Adds one step of one point, to the products whose bit is set in `live`.
template <bool half>
INLINE void multiply(float (&sums)[products][4], const StepInputs& inputs, const StepWeights& weights,
                     u32 live = ~0u) {
  UNROLL
  for (int product = 0; product < products; ++product) {
    if ((live >> product & 1) == 0) continue;
    const u32* const own = weights.words + (half ? 1 : 2) * product;
    if constexpr (layer::arithmetic == Arithmetic::f32) {
      mma_in_f32<half>(sums[product], inputs.words, own);
    } else if constexpr (half) {
      mma_half_depth<In>(sums[product], inputs.words, own);
    } else {
      mma<In>(sums[product], inputs.words, own);
    }
  }
}
