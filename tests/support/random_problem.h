#pragma once

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <numeric>
#include <random>
#include <string_view>

#include "base/error.h"
#include "ops/gradients.h"

namespace convtune::test {

// Seeded random layers: of every op and kind, with odd sizes, and with any geometry, type and epilogue.
class RandomProblems {
 public:
  // `most_work` limits a layer's products, or its elements if those are more.
  RandomProblems(std::uint32_t seed, double most_work) : random_(seed), most_work_(most_work) {}

  Problem next() {
    while (true) {
      try {
        Problem p = canonical(draw());
        const auto elements =
            static_cast<double>(p.input_elements() + p.output_elements() + p.weight_elements());
        if (flops(p) / 2 + 8 * elements <= most_work_) return p;
      } catch (const InputError&) {
        // The output was empty.
      }
    }
  }

  Problem next_wgrad() {
    Problem layer = next();
    while (!layer.has_weights() || layer.is_written_as_conv() || layer.input().layout == Layout::gnhwc)
      layer = next();
    Problem p = weight_gradient(layer);
    if (one_in(3)) p.output().type = DType::f32;
    if (one_in(4)) p.output().layout = one_of({Layout::nhwc, Layout::nchw});
    return canonical(p);
  }

  // With `multiplies_8_bits` false, only its weights or its output have 8 bits.
  Problem next_quantized(bool multiplies_8_bits) {
    while (true) {
      Problem p = next();
      const bool may_quantize = p.op == Op::bias_act && p.in_norm == ChannelNorm::none && !multiplies_8_bits;
      if ((!p.has_weights() && !may_quantize) || p.is_written_as_conv()) continue;
      draw_quantization(p, multiplies_8_bits);
      if (p.is_quantized()) return canonical(p);
    }
  }

  // Of a kind that the variant may take.
  Problem next_for(std::string_view variant) {
    return variant.starts_with("wgrad.")       ? next_wgrad()
           : variant.starts_with("quantized.") ? next_quantized(true)
                                               : next();
  }

  // Makes most of its tensors views, of which half are as aligned as a dense tensor. With `overlapping`, some
  // that are only read are broadcast along an axis, or overlap themselves.
  Problem with_views(Problem p, bool overlapping = false) {
    for (Tensor& tensor : p.tensors) {
      if (!tensor.has_pixels() || one_in(4)) continue;
      const int64_t size = size_of(tensor.type),
                    unit = one_in(2) ? widest_vector_bytes / size : one_of({1, 2});
      const auto last = std::ranges::find(tensor.axes, Dim::w, &TensorAxis::dim) - tensor.axes.begin();
      std::vector<int64_t> gaps(tensor.axes.size());
      for (int64_t a = 0; a <= last && a + 1 < std::ssize(gaps); ++a)
        gaps[a] = one_in(2) ? unit * between(1, 3) : 0;
      tensor.view.alignment = unit * size;
      tensor.set_gaps(gaps);
      if (!overlapping || tensor.role == Role::output || p.count(Like::input_channels) > 0) continue;
      tensor.view.strides = tensor.strides();
      tensor.view.strides[between(0, last - 1)] = between(0, 1) * unit;
    }
    return canonical(p);
  }

  // Not by a standard distribution, whose results differ between libraries.
  int64_t between(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(random_() % (high - low + 1));
  }

 private:
  bool one_in(int cases) { return between(1, cases) == 1; }

  template <class T>
  T one_of(std::initializer_list<T> values) {
    return *(values.begin() + between(0, std::ssize(values) - 1));
  }

  void draw_channels(Problem& p) {
    const auto any = [&] { return one_in(2) ? one_of({8, 16, 24, 32, 48, 64, 96, 128}) : between(1, 40); };
    p.c = any();
    p.k = any();
    if (!p.has_weights()) return;
    switch (between(0, 5)) {
      case 0:
      case 1:  // depthwise
        p.groups = p.c;
        p.k = p.c * (one_in(5) ? between(2, 3) : 1);
        break;
      case 2:  // grouped
        p.groups = one_of({2, 3, 4, 8});
        p.c = p.groups * one_of({2, 3, 4, 8, 16, 24});
        p.k = p.groups * one_of({1, 3, 4, 8, 16, 24});
        break;
      case 3: p.c = between(1, 4); break;
      case 4: p.k = between(1, 4); break;
      default: break;
    }
  }

  Axis draw_axis(const Problem& p, bool pointwise, bool regular) {
    Axis axis{.in = between(1, p.rank == 1 ? 300 : p.rank == 2 ? 36 : 12)};
    if (one_in(3)) axis.in = round_up(axis.in, 8);
    if (!p.has_filter() || pointwise) return axis;
    axis.filter = p.rank == 3 ? one_of({1, 2, 3, 3, 5}) : one_of({1, 2, 3, 3, 3, 4, 5, 5, 7, 7, 9, 13});
    axis.pad = axis.pad_after = axis.filter / 2;
    if (regular) return axis;
    axis.stride = one_of({1, 2, 2, 3, 4});
    axis.dilation = one_of({1, 1, 1, 2, 3});
    axis.pad = between(-1, axis.span());
    axis.pad_after = between(-1, axis.span());
    axis.out_pad = p.is_transposed() ? between(0, axis.stride) : 0;
    return axis;
  }

  void draw_types(Problem& p) {
    p.arithmetic =
        one_of({Arithmetic::f32, Arithmetic::tf32, Arithmetic::f16, Arithmetic::f16, Arithmetic::bf16});
    p.output().type = stored_as(p.arithmetic);
    if (one_in(8)) p.output().type = one_of({DType::f32, DType::f16, DType::bf16});
    p.output().layout = p.input().layout = one_in(12) ? Layout::gnhwc : one_of({Layout::nhwc, Layout::nchw});
    if (one_in(10)) p.output().layout = one_of({Layout::nhwc, Layout::nchw, Layout::gnhwc});
    p.set({StepKey::bias}, !one_in(4));
    p.set({StepKey::scale}, one_in(4));
    p.set({StepKey::residual}, one_in(4));
    p.set({StepKey::add}, one_in(10));
    p.set({StepKey::act, {static_cast<Act>(between(0, activation_count - 1)), 0.1F}});
    if (one_in(8)) p.set({StepKey::in_act, {static_cast<Act>(between(1, activation_count - 1)), 0.2F}});
    p.set({StepKey::late_residual}, one_in(6));
    p.set({StepKey::gate}, one_in(7));
    if (p.has(StepKey::residual) && one_in(2)) p.set({.key = StepKey::residual, .factor = -0.3F});
    if (!one_in(6)) return;
    for (const StepKey key : {StepKey::in_scale, StepKey::in_shift})
      p.set({.key = key, .by_item = !one_in(3)}, !one_in(4));
  }

  void draw_quantization(Problem& p, bool multiplies_8_bits) {
    const auto any_byte = [&] { return one_of({DType::i8, DType::u8, DType::e4m3}); };
    if (multiplies_8_bits) {
      if (one_in(4)) p.own_input_type = p.factor_type();
      p.arithmetic = arithmetic_of(any_byte());
      if (is_integer(p.factor_type())) p.own_weight_type = one_of({DType::i8, DType::u8});
    } else if (p.has_weights() && !one_in(4)) {
      p.own_weight_type = any_byte();
    }
    if (one_in(2)) p.output().type = any_byte();
    for (const QuantKey key : all_quant_keys) {
      const DType type = p.types().of(key);
      if (is_zero_point(key) ? is_integer(type) && one_in(2) : is_8_bit(type) && !one_in(6))
        p.grain(key) = is_of_weights(key) && !one_in(3) ? Grain::channel : Grain::tensor;
    }
    if (is_integer(p.factor_type()) && one_in(6)) {
      p.output().type = DType::i32;
      p.after.clear();
      if (!p.own_input_type) p.grain(QuantKey::x_scale) = Grain::none;
      for (const QuantKey key : {QuantKey::w_scale, QuantKey::y_scale, QuantKey::y_zero})
        p.grain(key) = Grain::none;
    }
    for (const StepKey key : {StepKey::residual, StepKey::gate, StepKey::late_residual}) {
      if (!is_float(p.output().type)) p.set({key}, false);
    }
    if (p.has_weights()) p.before.clear();
    p.moment_groups = 0;
  }

  void draw_upsampling(Problem& p) {
    for (int a = 3 - p.rank; a < 3; ++a) {
      Axis& axis = p.axes[a];
      axis = upsampled_as_deconv(axis, a == 2 ? one_of({2, 2, 3}) : one_of({1, 2, 2}));
    }
    p.upsamples = true;
  }

  void draw_shuffle(Problem& p) {
    for (int a = 3 - p.rank; a < 3; ++a) {
      Axis& axis = p.axes[a];
      axis = shuffled_as_deconv(axis, a == 2 ? one_of({2, 3, 4}) : one_of({1, 2, 2}));
    }
    p.shuffles = true;
  }

  void draw_channel_norm(Problem& p) {
    p.in_norm = one_of({ChannelNorm::rms, ChannelNorm::layer, ChannelNorm::l2});
    p.epsilon = one_of({1e-5F, 1e-3F});
    p.set({StepKey::add}, false);
    p.set({.key = StepKey::in_scale, .by_item = one_in(4)}, !one_in(3));
  }

  void draw_norm(Problem& p) {
    p.groups = one_in(3) ? p.c : std::gcd(p.c, one_of({1, 2, 3, 8, 32}));
    p.epsilon = one_of({1e-5F, 1e-3F});
    if (p.input().layout == Layout::gnhwc) p.input().layout = Layout::nhwc;
    p.before.clear();
    std::erase_if(p.after, [](const StageStep& step) { return step.key > StepKey::bias; });
  }

  Problem draw() {
    Problem p;
    p.op = one_of({Op::conv, Op::conv, Op::conv, Op::conv, Op::deconv, Op::deconv, Op::conv_reduce,
                   Op::deconv_reduce, Op::bias_act, Op::norm_stats});
    p.rank = one_of({1, 2, 2, 2, 3});
    p.n = one_of({1, 1, 2, 3, 5});
    draw_channels(p);
    const bool pointwise = one_in(8), regular = !p.is_transposed() && one_in(2);
    for (Axis& axis : p.axes) axis = draw_axis(p, pointwise, regular);
    draw_types(p);
    if (p.op == Op::deconv && one_in(4)) draw_upsampling(p);
    if (p.op == Op::deconv && !p.upsamples && one_in(5)) draw_shuffle(p);
    if (p.op == Op::bias_act && one_in(3)) draw_channel_norm(p);
    if (p.op == Op::conv && one_in(8)) p.pad_mode = one_of({PadMode::reflect, PadMode::replicate});
    if (p.has_weights() && one_in(5)) p.moment_groups = one_in(3) ? p.k : std::gcd(p.k, one_of({1, 4, 8}));
    if (p.op == Op::norm_stats) draw_norm(p);
    return p;
  }

  std::mt19937 random_;
  double most_work_;
};

}  // namespace convtune::test
