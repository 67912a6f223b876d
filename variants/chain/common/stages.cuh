// The stages of the chain that a kernel is compiled for, each as if it were a layer alone.
#pragma once

#include "device/kernel/packed_clamps.cuh"
#include "variants/chain/common/stage_list.cuh"
#include "variants/common/epilogue.cuh"

using convtune::chain::chunk_bytes;
using convtune::chain::StageList;

inline constexpr StageList stage_list = FROM_HOST(StageList);
constexpr int last_stage = stage_list.count - 1;
constexpr int per_chunk = chunk_bytes / sizeof(In);

// Here stages count from 0. NVRTC takes no variable template as a template's argument.
template <int s>
struct StageOf {
  static constexpr LayerSpec spec = stage_list.layers[s];
  using Type = Layer<spec>;
};
template <int s>
using StageLayer = typename StageOf<s>::Type;

template <int s, StepKey key>
constexpr int operand_number = stage_list.operand_numbers[s][static_cast<int>(key)];
template <int s>
constexpr bool adds_own_input =
    StageLayer<s>::template has<StepKey::residual>&& operand_number<s, StepKey::residual> < 0;

// The addresses of the operands of all stages' steps.
struct Operands {
  const void* at[larger(stage_list.operand_count, 1)];
};

// Always true. Asked before the wait for earlier kernels, it brings each line of the arguments to the
// constant cache, where a later miss would hold up the loads that follow.
INLINE bool has_arguments(const KernelArgs& args, const Operands& operands) {
  constexpr int count = stage_list.operand_count, per_line = 8;
  u64 bits = reinterpret_cast<u64>(args.input) | reinterpret_cast<u64>(args.output);
  UNROLL
  for (int i = 0; i < count; ++i)
    bits |= i % per_line == 0 || i + 1 == count ? reinterpret_cast<u64>(operands.at[i]) : 0;
  return bits != 0;
}

struct Point {
  int y, x;
};

// As take(), for a number and an extent of at most 1024, in half the instructions.
INLINE int take_small(int& number, int extent) {
  const int quotient = number * ceil_div(1 << 20, extent) >> 20, rest = number - quotient * extent;
  number = quotient;
  return rest;
}

// For the shared load and store.
template <int s, int code = 0>
INLINE KernelArgs stage_args(const KernelArgs& args, const Operands& operands) {
  if constexpr (code == convtune::step_key_count) {
    KernelArgs own{};
    own.input_start = own.input = args.input, own.output = args.output;
    return own;
  } else {
    KernelArgs own = stage_args<s, code + 1>(args, operands);
    constexpr auto key = static_cast<StepKey>(code);
    if constexpr (operand_number<s, key> >= 0) {
      const void* const operand = own.operands[code] = operands.at[operand_number<s, key>];
      if constexpr (key == StepKey::add) own.add = operand;
      if constexpr (key == StepKey::residual) own.residual = operand;
      if constexpr (key == StepKey::bias) own.bias = static_cast<const float*>(operand);
      if constexpr (key == StepKey::scale) own.scale = static_cast<const float*>(operand);
      if constexpr (key == StepKey::act) own.slopes = static_cast<const float*>(operand);
    }
    return own;
  }
}

// A block's share of a chain that it runs on one tile. `chain.stages` have their windows as h and w.
template <const auto& chain>
struct TileOf {
  const KernelArgs& args;
  const Operands& operands;
  Index item;
  Point first_of_last_stage;

  // Of the stage's grid. That of stage -1 is the first pixel of the input.
  template <int s>
  INLINE Point first_point() const {
    if constexpr (s == last_stage) {
      return first_of_last_stage;
    } else {
      constexpr auto next = chain.stages[s + 1];
      const Point there = first_point<s + 1>();
      return {next.h.first_input(there.y), next.w.first_input(there.x)};
    }
  }

  template <int s>
  INLINE KernelArgs args_of() const {
    return stage_args<s>(args, operands);
  }

  static INLINE TileOf numbered(const KernelArgs& args, const Operands& operands, UIndex number, Point size) {
    constexpr int tiles_h = chain.tiles_h, tiles_w = chain.tiles_w;
    const int x = take(number, tiles_w) * size.x, y = take(number, tiles_h) * size.y;
    return {args, operands, static_cast<Index>(number), {y, x}};
  }
};

// A sum may start from its bias where a 16-bit result hides that later additions are rounded at its
// magnitude.
template <class L>
constexpr bool may_start_from_bias = comes_first<StepKey::bias, L> && sizeof(typename L::Out) == 2;

template <int N, class L>
INLINE Epilogue<N, L> without_bias(Epilogue<N, L> epilogue) {
  UNROLL
  for (u32& word : epilogue.vectors[vector_number<StepKey::bias>].words)
    word = __float_as_uint(-0.0f);  // unlike +0, the compiler drops its addition
  return epilogue;
}

// The outputs of the epilogue's channels `first` and `first + 1`. Some activations take fewer instructions as
// the two are rounded into one word.
template <int N, class L>
INLINE auto finished_pair(const Epilogue<N, L>& epilogue, int first, const float* sums,
                          const Residuals<2, L>& residuals = {}) {
  using Result = typename L::Out;
  constexpr Act act = sizeof(Result) == 2 && !L::has_last_steps ? act_of<StepKey::act, L> : Act::none;
  constexpr bool clamps = act == Act::relu || act == Act::relu6;
  constexpr bool has_slopes = act == Act::prelu || act == Act::prelu_per_channel;
  constexpr StepKey end = clamps || has_slopes ? StepKey::act : StepKey::end;
  float values[2], slopes[2];
  UNROLL
  for (int i = 0; i < 2; ++i) {
    values[i] = epilogue.template apply<end>(first + i, sums[i], residuals[i]);
    slopes[i] = act == Act::prelu ? number_of<StepKey::act, L>()
                                  : epilogue.vectors[vector_number<StepKey::act>][first + i];
  }
  if constexpr (clamps) {
    const u32 word = pack_at_least_zero<Result>(values[0], values[1]);
    return Vector<Result, 2>{act == Act::relu ? word : both_at_most<Result>(word, 6.0f)};
  } else if constexpr (has_slopes) {
    return Vector<Result, 2>{pack_with_slopes<Result>(values, slopes)};
  } else {
    return Vector<Result, 2>::from(values);
  }
}

// Where the vectors after the op have the values of a channel's output at these offsets from a point's first.
template <class L>
INLINE int written_channel(int channel, int y, int x) {
  if constexpr (!L::spec.shuffles) return channel;
  constexpr Triple<int> factor = L::stride;
  return (channel * factor.h + floor_mod(y, factor.h)) * factor.w + floor_mod(x, factor.w);
}
