// The load step and the epilogue of a quantised layer: see ops/quantization.h.
#pragma once

#include "variants/common/epilogue.cuh"
#include "variants/common/input.cuh"

using convtune::Grain;
using convtune::QuantKey;

template <QuantKey key>
constexpr auto grain_of = static_cast<Grain>(layer_spec.grains[static_cast<int>(key)]);
template <QuantKey key>
constexpr bool has_quantizer = grain_of<key> != Grain::none;

// The layer's scales and zero points.
struct Quantization {
  const float* operands[convtune::quant_key_count];

  // `channel` is one of the layer's.
  template <QuantKey key>
  INLINE float value(Index channel = 0) const {
    if constexpr (!has_quantizer<key>) return neutral_value(key);
    return load_global<1>(operands[static_cast<int>(key)] +
                          (grain_of<key> == Grain::channel ? channel : 0))[0];
  }

  // Of N adjacent channels of the layer, from a multiple of N on.
  template <QuantKey key, int N>
  INLINE Vector<float, N> values(Index first) const {
    if constexpr (grain_of<key> == Grain::channel)
      return load_global<N>(operands[static_cast<int>(key)] + first);
    Vector<float, N> same;
    UNROLL
    for (u32& word : same.words) word = __float_as_uint(value<key>());
    return same;
  }
};

// Starts the definition of a kernel that is launched with_quantization(). In it, QUANTIZATION is that.
#define QUANTIZED_KERNEL(name, threads, blocks_per_sm)                                   \
  KERNEL_OF(name, threads, blocks_per_sm, KERNEL_ARGUMENT(KernelArgs) args,              \
            [[maybe_unused]] const float* x_scale, [[maybe_unused]] const float* x_zero, \
            [[maybe_unused]] const float* w_scale, [[maybe_unused]] const float* w_zero, \
            [[maybe_unused]] const float* y_scale, [[maybe_unused]] const float* y_zero)
#define QUANTIZATION (Quantization{{x_scale, x_zero, w_scale, w_zero, y_scale, y_zero}})

// The types in which the input and the weights are multiplied.
using Factor = Storage<stored_as(layer::arithmetic)>;
using Weight = Storage<layer::weight_type>;
constexpr bool sums_integers = is_integer(stored_as(layer::arithmetic));
using Sum = Select<sums_integers, int, float>;

// Reads the input as factors.
struct InputQuantizer {
  float scale;
  int zero;

  INLINE explicit InputQuantizer(const Quantization& of)
      : scale(of.value<QuantKey::x_scale>()), zero(static_cast<int>(of.value<QuantKey::x_zero>())) {}

  // Factors that stand for 0.
  template <int N>
  INLINE Vector<Factor, N> padding() const {
    Vector<Factor, N> zeros;
    UNROLL
    for (u32& word : zeros.words) word = (zero & 0xff) * 0x01010101u;
    return zeros;
  }

  template <int N>
  INLINE Vector<Factor, N> load(const In* address) const {
    const auto stored = load_global<N>(address);
    if constexpr (is_same<In, Factor>) {
      return stored;
    } else {
      float quotients[N];
      // A product with the reciprocal would round some values to the other side of a tie than ONNX does.
      UNROLL
      for (int i = 0; i < N; ++i) quotients[i] = __fdiv_rn(stored[i], scale);
      return Vector<Factor, N>::from(quotients, zero);
    }
  }
};

// Turns real values into the output's type.
struct OutputQuantizer {
  float reciprocal;
  int zero;

  INLINE explicit OutputQuantizer(const Quantization& of)
      : reciprocal(has_quantizer<QuantKey::y_scale> ? __fdiv_rn(1, of.value<QuantKey::y_scale>()) : 1),
        zero(static_cast<int>(of.value<QuantKey::y_zero>())) {}

  template <int N>
  INLINE Vector<Out, N> operator()(const float (&values)[N]) const {
    float quotients[N];
    UNROLL
    for (int i = 0; i < N; ++i) quotients[i] = values[i] * reciprocal;
    return Vector<Out, N>::from(quotients, zero);
  }
};

// All that follows the sums of N adjacent channels of the layer, from a multiple of N on.
template <int N>
class QuantizedEpilogue {
 public:
  INLINE QuantizedEpilogue(const KernelArgs& args, const Quantization& of, Index first_channel)
      : steps_(args, first_channel), quantize_(of) {
    const auto of_weights = of.values<QuantKey::w_scale, N>(first_channel);
    UNROLL
    for (int i = 0; i < N; ++i) gains_[i] = of.value<QuantKey::x_scale>() * of_weights[i];
  }

  // Each sum is of (x - x_zero) * (w - w_zero).
  INLINE void store(const KernelArgs& args, OutOffset offset, const Sum* sums) const {
    Out* const output = output_of(args) + offset_in(offset);
    if constexpr (layer::out_type == DType::i32) {
      Vector<Out, N> bare;
      UNROLL
      for (int i = 0; i < N; ++i) bare.words[i] = sums[i];
      store_global(output, bare);
    } else {
      const auto residuals = load_residual<N>(args, offset);
      float values[N];
      UNROLL
      for (int i = 0; i < N; ++i)
        values[i] = steps_.apply(i, static_cast<float>(sums[i]) * gains_[i], residuals[i]);
      store_global(output, quantize_(values));
    }
  }

 private:
  Epilogue<N> steps_;
  OutputQuantizer quantize_;
  float gains_[N];
};
