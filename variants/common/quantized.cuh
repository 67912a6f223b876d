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

// A scale or a zero point, of N adjacent channels of the layer from a multiple of N on.
template <QuantKey key, int N, class Args>
INLINE Vector<float, N> quantizers(const Args& args, Index first) {
  float same = neutral_value(key);
  if constexpr (has_quantizer<key>) {
    const float* const values = args.quantizers[static_cast<int>(key)];
    if constexpr (grain_of<key> == Grain::channel) return load_global<N>(values + first);
    same = load_global<1>(values)[0];
  }
  Vector<float, N> all;
  UNROLL
  for (u32& word : all.words) word = __float_as_uint(same);
  return all;
}

template <QuantKey key>
INLINE float quantizer(const KernelArgs& args, Index channel = 0) {
  return quantizers<key, 1>(args, channel)[0];
}

// The types in which the input and the weights are multiplied.
using Factor = Storage<stored_as(layer::arithmetic)>;
using Weight = Storage<layer::weight_type>;
constexpr bool sums_integers = is_integer(stored_as(layer::arithmetic));
using Sum = Select<sums_integers, int, float>;

// Divides by a scale in two instructions. With one float for the reciprocal, a tie would not stay one.
template <QuantKey key>
class Divisor {
 public:
  INLINE explicit Divisor(const KernelArgs& args) {
    if constexpr (has_quantizer<key>) {
      const float scale = quantizer<key>(args);
      // Both parts are positive, so that an infinity stays one.
      high_ = __uint_as_float(__float_as_uint(__fdiv_rn(1, scale)) - 1);
      low_ = __fdiv_rn(fmaf(-high_, scale, 1), scale);
    }
  }

  INLINE float quotient(float value) const {
    return has_quantizer<key> ? fmaf(value, high_, value * low_) : value;
  }

 private:
  float high_ = 1, low_ = 0;
};

// Turns the input's values into factors.
struct InputQuantizer {
  Divisor<QuantKey::x_scale> scale;
  int zero;

  INLINE explicit InputQuantizer(const KernelArgs& args)
      : scale(args), zero(static_cast<int>(quantizer<QuantKey::x_zero>(args))) {}

  // Factors that stand for 0.
  template <int N>
  INLINE Vector<Factor, N> padding() const {
    Vector<Factor, N> zeros;
    UNROLL
    for (u32& word : zeros.words) word = (zero & 0xff) * 0x01010101u;
    return zeros;
  }

  template <int N>
  INLINE Vector<Factor, N> operator()(const Vector<In, N>& stored) const {
    if constexpr (is_same<In, Factor>) {
      return stored;
    } else {
      float quotients[N];
      UNROLL
      for (int i = 0; i < N; ++i) quotients[i] = scale.quotient(stored[i]);
      return Vector<Factor, N>::from(quotients, zero);
    }
  }
};

// Turns real values into the output's type.
class OutputQuantizer {
 public:
  INLINE explicit OutputQuantizer(const KernelArgs& args)
      : scale_(args), zero_(static_cast<int>(quantizer<QuantKey::y_zero>(args))) {}

  template <int N>
  INLINE Vector<Out, N> operator()(const float (&values)[N]) const {
    float quotients[N];
    UNROLL
    for (int i = 0; i < N; ++i) quotients[i] = scale_.quotient(values[i]);
    if constexpr (has_quantizer<QuantKey::y_zero>) return Vector<Out, N>::from(quotients, zero_);
    return Vector<Out, N>::from(quotients);
  }

 private:
  Divisor<QuantKey::y_scale> scale_;
  int zero_;
};

// All that follows the sums of N adjacent channels of the layer, from a multiple of N on.
template <int N>
class QuantizedEpilogue {
 public:
  INLINE QuantizedEpilogue(const KernelArgs& args, Index first_channel)
      : steps_(args, first_channel), quantize_(args) {
    const auto of_weights = quantizers<QuantKey::w_scale, N>(args, first_channel);
    UNROLL
    for (int i = 0; i < N; ++i) gains_[i] = quantizer<QuantKey::x_scale>(args) * of_weights[i];
  }

  // Each sum is of (x - x_zero) * (w - w_zero). With N = 1, there may be more, of adjacent pixels.
  template <int count = N>
  INLINE void store(const KernelArgs& args, OutOffset offset, const Sum* sums) const {
    Out* const output = output_of(args) + offset_in(offset);
    if constexpr (layer::out_type == DType::i32) {
      Vector<Out, count> bare;
      UNROLL
      for (int i = 0; i < count; ++i) bare.words[i] = sums[i];
      store_global(output, bare);
    } else {
      const auto residuals = load_residual<count>(args, offset);
      float values[count];
      UNROLL
      for (int i = 0; i < count; ++i)
        values[i] = steps_.apply(i % N, static_cast<float>(sums[i]) * gains_[i % N], residuals[i]);
      store_global(output, quantize_(values));
    }
  }

 private:
  Epilogue<N> steps_;
  OutputQuantizer quantize_;
  float gains_[N];
};
