// The load step and the epilogue of a quantised layer: see ops/quantization.h.
#pragma once

#include "device/kernel/predicated.cuh"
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
  Divisor() = default;
  INLINE explicit Divisor(const KernelArgs& args) {
    if constexpr (has_quantizer<key>) {
      scale_ = quantizer<key>(args);
      // Both parts are positive, so that an infinity stays one.
      high_ = __uint_as_float(__float_as_uint(fast_reciprocal(scale_)) - 2);
      low_ = fmaf(-high_, scale_, 1) * high_;
    }
  }

  INLINE float scale() const { return scale_; }
  INLINE float reciprocal() const { return high_ + low_; }

  INLINE float quotient(float value) const {
    return has_quantizer<key> ? fmaf(value, high_, value * low_) : value;
  }

 private:
  float scale_ = 1, high_ = 1, low_ = 0;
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
  OutputQuantizer() = default;
  INLINE explicit OutputQuantizer(const KernelArgs& args)
      : scale_(args), zero_(static_cast<int>(quantizer<QuantKey::y_zero>(args))) {}

  template <int N>
  INLINE Vector<Out, N> operator()(const float (&values)[N]) const {
    float quotients[N];
    UNROLL
    for (int i = 0; i < N; ++i) quotients[i] = scale_.quotient(values[i]);
    return rounded<Out>(quotients);
  }

  // With the steps after the op, of N adjacent channels or of one. The usual activations share instructions
  // with the division.
  template <int N, int channels>
  INLINE Vector<Out, N> finish(const float (&sums)[N], const Epilogue<channels>& steps,
                               const Residuals<N>& residuals) const {
    constexpr Act act =
        is_8_bit(layer::out_type) && !layer::has_last_steps ? act_of<StepKey::act> : Act::none;
    constexpr bool saturates_at_0 =
        (act == Act::relu || act == Act::relu6) && !is_same<Out, E4M3> && !has_quantizer<QuantKey::y_zero>;
    constexpr StepKey end = act == Act::silu || saturates_at_0 ? StepKey::act : StepKey::end;
    float values[N];
    UNROLL
    for (int i = 0; i < N; ++i) values[i] = steps.template apply<end>(i % channels, sums[i], residuals[i]);
    if constexpr (act == Act::silu) {
      return of_silu(values);
    } else if constexpr (saturates_at_0) {
      return of_relu<act>(values);
    } else {
      return (*this)(values);
    }
  }

  // It is not exact, so it has no ties to keep. Its special functions take longer than all other instructions
  // together, so two values share a reciprocal, unless a NaN must survive.
  template <int N>
  INLINE Vector<Out, N> of_silu(float (&values)[N]) const {
    constexpr float minus_log2_e = -1.44269504f;
    constexpr float lowest = -43;  // keeps the product of two denominators finite
    constexpr int paired = is_same<Out, E4M3> ? 0 : N - N % 2;
    UNROLL
    for (int i = 0; i < paired; i += 2) {
      const float z[]{fmaxf(values[i], lowest), fmaxf(values[i + 1], lowest)};
      const float below[]{1 + fast_exp2(z[0] * minus_log2_e), 1 + fast_exp2(z[1] * minus_log2_e)};
      const float factor = fast_reciprocal(below[0] * below[1]) * scale_.reciprocal();
      values[i] = z[0] * (below[1] * factor), values[i + 1] = z[1] * (below[0] * factor);
    }
    UNROLL
    for (int i = paired; i < N; ++i)
      values[i] *= fast_reciprocal(fmaf(fast_exp2(values[i] * minus_log2_e), scale_.scale(), scale_.scale()));
    return rounded<Out>(values);
  }

 private:
  template <class T, int N>
  INLINE Vector<T, N> rounded(const float (&quotients)[N]) const {
    if constexpr (has_quantizer<QuantKey::y_zero>) return Vector<T, N>::from(quotients, zero_);
    return Vector<T, N>::from(quotients);
  }

  // Rounding to u8 does the clamp below, and one comparison serves both limits above.
  template <Act act, int N>
  INLINE Vector<Out, N> of_relu(float (&values)[N]) const {
    constexpr float largest = largest_value(layer::out_type);
    const float limit = act == Act::relu6 ? fminf(6, largest * scale_.scale()) : largest * scale_.scale();
    UNROLL
    for (float& value : values)
      value = scale_.quotient(act == Act::relu && is_same<Out, U8> ? value : at_most(value, limit));
    return __builtin_bit_cast(Vector<Out, N>, rounded<U8>(values));
  }

  Divisor<QuantKey::y_scale> scale_;
  int zero_;
};

// All that follows the sums of N adjacent channels of the layer, from a multiple of N on.
template <int N>
class QuantizedEpilogue {
 public:
  QuantizedEpilogue() = default;
  INLINE QuantizedEpilogue(const KernelArgs& args, Index first_channel)
      : steps_(args, first_channel), quantize_(args) {
    const auto of_weights = quantizers<QuantKey::w_scale, N>(args, first_channel);
    UNROLL
    for (int i = 0; i < N; ++i) gains_[i] = quantizer<QuantKey::x_scale>(args) * of_weights[i];
  }

  // Each sum is of (x - x_zero) * (w - w_zero). There may be several for each channel, which take turns.
  template <int count = N>
  INLINE Vector<Out, count> finish(const Sum* sums, const Residuals<count>& residuals = {}) const {
    float real[count];
    UNROLL
    for (int i = 0; i < count; ++i) real[i] = static_cast<float>(sums[i]) * gains_[i % N];
    return quantize_.finish(real, steps_, residuals);
  }

  template <int count = N>
  INLINE void store(const KernelArgs& args, OutOffset offset, const Sum* sums, bool valid = true) const {
    Vector<Out, count> outputs;
    if constexpr (layer::out_type == DType::i32) {
      UNROLL
      for (int i = 0; i < count; ++i) outputs.words[i] = sums[i];
    } else {
      outputs = finish<count>(sums, load_residual<count>(args, offset, valid));
    }
    store_global_if(valid, output_of(args) + offset_in(offset), outputs);
  }

 private:
  Epilogue<N> steps_;
  OutputQuantizer quantize_;
  float gains_[N];
};
