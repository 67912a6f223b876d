// A 1x1 convolution in nhwc with one planted fault, chosen by config::fault. See planted_variant.h.
// Of a view it knows only the pitch of the pixels.
#include "tests/tuner/planted_fault.h"
#include "variants/common/epilogue.cuh"
#include "variants/common/input.cuh"
#include "variants/common/weights.cuh"

using convtune::test::Fault;
constexpr Fault fault = static_cast<Fault>(config::fault);

template <Act act>
INLINE float planted_activation(float z, float slope) {
  const float right = activate<act, float>(z, slope);
  if (act == Act::none || z != z) return fault == Fault::lost_nan && act != Act::none ? 0 : right;
  if (fault == Fault::no_upper_clamp) return act == Act::relu6 ? fmaxf(z, 0) : z * fmaxf(z / 6 + 0.5f, 0);
  if (fault == Fault::no_lower_clamp && act == Act::hardswish) return z * fminf(z / 6 + 0.5f, 1);
  if (fault == Fault::no_lower_clamp) return act == Act::relu6 ? fminf(z, 6) : z;
  if (fault == Fault::clamped_argument) return activate<act, float>(fminf(fmaxf(z, -5), 5), slope);
  if (fault == Fault::late_clamp) return z < 7 ? fmaxf(z, 0) : 6;
  if (fault == Fault::unsigned_slope) return activate<act, float>(z, fabsf(slope));
  if (fault != Fault::shortcut) return right;
  const float power = expf(z);
  if (act == Act::gelu) return 0.5f * z * (1 + tanhf(0.79788456f * (z + 0.044715f * z * z * z)));
  if (act == Act::tanh) return (power * power - 1) / (power * power + 1);
  if (act == Act::sigmoid || act == Act::silu) return (act == Act::silu ? z : 1) * power / (1 + power);
  return fmaxf(z, z * slope);
}

INLINE float flushed(float value, bool flushes, float below) {
  return flushes && fabsf(value) < below ? 0 : value;
}

INLINE float product(float input, float weight) {
  if (fault == Fault::early_overflow) return kept(input * 2) * (weight / 2);
  if (fault == Fault::flushed_subnormal)
    input = flushed(input, true, layer::in_type == DType::f16 ? 0x1p-14f : 0x1p-126f);
  return flushed(flushed(input, fault == Fault::flushed_input, 1e-36f) *
                     flushed(weight, fault == Fault::flushed_weight, 1e-36f),
                 fault == Fault::flushed_product, 0x1p-126f);
}

INLINE float in_half(float value) { return to_float(from_float<Half>(value)); }

// With the faults of activations. It knows no `add`, `scale` or residual.
INLINE float planted_input(const KernelArgs& args, Index at) {
  if (fault == Fault::lost_addend && !(fabsf(to_float(static_cast<const In*>(args.add)[at])) < 1e38f))
    return 0;
  if (fault < Fault::no_upper_clamp) return load_input<1>(args, at)[0];
  return planted_activation<act_of<StepKey::in_act>>(to_float(input_of(args)[at]),
                                                     number_of<StepKey::in_act>());
}

INLINE void planted_store(const KernelArgs& args, Index at, Index channel, float sum) {
  const Epilogue<1> epilogue(args, channel);
  if (fault < Fault::no_upper_clamp) return store_outputs<1>(args, at, &sum, epilogue);
  const float slope =
      has_vector<StepKey::act> ? epilogue.vectors[vector_number<StepKey::act>][0] : number_of<StepKey::act>();
  const float bias = epilogue.vectors[vector_number<StepKey::bias>][0];
  output_of(args)[at] = from_float<Out>(planted_activation<act_of<StepKey::act>>(sum + bias, slope));
}

KERNEL(planted, 32, 1) {
  const Extents e = extents_of(args);
  const Index outputs = e.n * e.out.volume() * layer::k, at = blockIdx.x * 32 + threadIdx.x;
  if (at >= outputs) return;
  const bool last = at == outputs - 1;
  const Index pixel = at / layer::k, channel = at % layer::k;
  const Index in_pitch = offset_in(input_strides(e).w), out_pitch = offset_in(output_strides(e).w);

  float sum = 0;
  for (Index c = 0; c < layer::c; ++c) {
    if (fault == Fault::dropped_term && last && c == layer::c / 2) continue;
    const Index input = pixel * in_pitch + c;
    sum += product(planted_input(args, input),
                   load_global<1>(packed_weights_of<In>(args) + channel * layer::c + c)[0]);
    if (fault == Fault::lost_precision || (fault == Fault::halves_in_half && c == layer::c / 2))
      sum = in_half(sum);
    if (fault == Fault::padding_zero && input >= layer::c) sum += 0 * planted_input(args, input - layer::c);
  }
  if (fault == Fault::read_in_gap) sum += 0 * planted_input(args, layer::c);
  if (fault == Fault::sum_in_half) sum = in_half(sum);
  if (fault == Fault::unwritten_nan && sum != sum) return;
  if (fault == Fault::not_a_number && last) sum = __uint_as_float(0x7fc00000);
  if (fault == Fault::wrong_at_size_one && e.out.volume() == 1) sum += 1;
  if (fault != Fault::unwritten_output || !last)
    planted_store(args, pixel * out_pitch + channel, channel, sum);
  if (!last) return;

  if (fault == Fault::write_past_end) output_of(args)[outputs] = from_float<Out>(0);
  if (fault == Fault::write_before_start) output_of(args)[-1] = from_float<Out>(0);
  if (fault == Fault::write_in_gap) output_of(args)[2 * out_pitch - 1] = from_float<Out>(0);
  if (fault == Fault::spoiled_input) const_cast<In*>(input_of(args))[0] = from_float<In>(100);
  if (fault == Fault::crash) *reinterpret_cast<volatile int*>(args.n * 8) = 0;
  while (fault == Fault::hang && *static_cast<const volatile u16*>(args.input) != 0x1234) {
  }
}

PACKING_KERNEL(planted_pack) {
  pack_weights<In>(args, layer::k * layer::c,
                   [&](UIndex i) { return source_weight(args, i / layer::c, i % layer::c, 0, 0, 0); });
}
