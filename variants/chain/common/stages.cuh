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

struct Point {
  int y, x;
};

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

// Its activation can wait until two values are rounded into one word, which halves its instructions.
template <class L>
constexpr bool clamps_packed = sizeof(typename L::Out) == 2 && !L::has_last_steps &&
                               (act_of<StepKey::act, L> == Act::relu ||
                                act_of<StepKey::act, L> == Act::relu6);

// The outputs of the epilogue's channels `first` and `first + 1`.
template <int N, class L>
INLINE auto finished_pair(const Epilogue<N, L>& epilogue, int first, const float* sums,
                          const Residuals<2, L>& residuals = {}) {
  using Result = typename L::Out;
  constexpr StepKey end = clamps_packed<L> ? StepKey::act : StepKey::end;
  float values[2];
  UNROLL
  for (int i = 0; i < 2; ++i) values[i] = epilogue.template apply<end>(first + i, sums[i], residuals[i]);
  if constexpr (clamps_packed<L>) {
    const u32 word = pack_at_least_zero<Result>(values[0], values[1]);
    return Vector<Result, 2>{act_of<StepKey::act, L> == Act::relu ? word : both_at_most<Result>(word, 6.0f)};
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
