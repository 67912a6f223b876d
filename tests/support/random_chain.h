// Seeded random chains, with odd sizes and images smaller than their halo.
#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <random>
#include <string>

#include "base/error.h"
#include "ops/chain/parts.h"
#include "ops/spec.h"

namespace convtune::test {

class RandomChains {
 public:
  // `any_kind` adds what no fused kernel takes: 3D, other padding, and enlarging before the last stage.
  RandomChains(unsigned seed, double most_flops, bool any_kind = false)
      : random_(seed), most_flops_(most_flops), any_kind_(any_kind) {}

  int below(std::size_t count) { return static_cast<int>(random_() % count); }

  Problem next() {
    return first_valid([&] { return next_spec(); });
  }

  Problem next_in_f32() {
    for (;;) {
      Problem chain = next();
      if (chain.factor_type() == DType::f32 && std::ranges::none_of(chain.stages, adds_own_input))
        return chain;
    }
  }

  // A depthwise stage with a pointwise one before it, a pointwise one or a norm after it, or both.
  Problem next_around_depthwise() {
    return first_valid([&] { return next_depthwise_spec(); });
  }

  // A pointwise stage, and then one with few outputs.
  Problem next_with_few_outputs() {
    return first_valid([&] {
      rank_ = one_of({1, 2, 2, 2});
      std::string text = "chain in=" + (rank_ == 1 ? per_axis({2, 37, 301}) : per_axis({1, 2, 5, 9, 35, 70}));
      text += fmt::format(" c={}", one_of({2, 12, 16, 24}));
      text += fmt::format(" dtype={}", one_of({"f16", "bf16"}));
      for (const char* key : {"n=2", "out_layout=nchw", "out_dtype=f32"}) text += sometimes(4, key);
      text += fmt::format(" | conv k={}", one_of({8, 16, 24}));
      text += sometimes(3, one_of({"in_act=relu", "in_scale=1 in_shift=1"}));
      text += next_steps(true, false);
      text += one_of({" | conv k=1", " | conv k=3", " | conv k=4 shuffle=2", " | conv k=1 upsample=2",
                      " | deconv k=1 stride=2", " | deconv k=1 stride=3"});
      text += " filter=" + per_axis({1, 2, 3, 3, 5});
      text += " pad=" + per_axis({-1, 0, 1, 1, 2, 3});
      return text + next_steps(false, true);
    });
  }

 private:
  template <class Spec>
  Problem first_valid(Spec spec) {
    for (;;) {
      try {
        if (Problem chain = parse_spec(spec()); flops(chain) <= most_flops_) return chain;
      } catch (const InputError&) {
        continue;  // such as one whose output is empty
      }
    }
  }

  template <class T>
  T one_of(std::initializer_list<T> values) {
    return values.begin()[below(values.size())];
  }
  std::string sometimes(int one_in, const std::string& text) { return below(one_in) == 0 ? " " + text : ""; }
  std::string per_axis(std::initializer_list<int> values) {
    std::string text;
    for (int a = 0; a < rank_; ++a) text += fmt::format("{}{}", a == 0 ? "" : "x", one_of(values));
    return text;
  }

  std::string next_geometry(bool may_enlarge) {
    const int kind = below(8);
    if (kind < 2) return "conv";
    std::string text = " filter=" + per_axis({1, 2, 3, 3, 3, 5, 7});
    text += " pad=" + per_axis({-1, 0, 1, 1, 1, 2, 3});
    if (may_enlarge && kind == 2) return "conv" + text + " upsample=" + per_axis({1, 2, 3});
    if (may_enlarge && kind == 3) return "conv" + text + " shuffle=2";
    text += sometimes(4, "dilation=" + per_axis({1, 2, 3}));
    if (may_enlarge && kind < 6) return "deconv" + text + " stride=" + per_axis({1, 2, 3, 4});
    if (below(8) == 0) return "deconv" + text;
    if (any_kind_) text += sometimes(3, one_of({"pad_mode=reflect", "pad_mode=replicate"}));
    return "conv" + text + sometimes(4, "stride=" + per_axis({1, 2, 3}));
  }

  std::string next_stage(bool is_first, bool is_last) {
    const bool adds_input = below(10) == 0;
    std::string text =
        " | " +
        (adds_input ? one_of<std::string>({"conv", "conv filter=3 pad=1", "conv filter=3 pad=3:1 dilation=2"})
                    : next_geometry(is_last || any_kind_));
    if (adds_input) {
      text += " residual=input" + sometimes(3, "residual_factor=0.5");
    } else if (below(4) == 0) {
      text += fmt::format(" groups={}", std::max(channels_ / one_of({1, 1, 2, 4}), 1));
    } else {
      channels_ = one_of({1, 3, 4, 8, 12, 16, 20, 56, 72});
      text += sometimes(5, one_of({"groups=2", "groups=4"}));
    }
    text += fmt::format(" k={}", channels_);
    text +=
        sometimes(4, one_of({"in_act=relu", "in_act=prelu:0.1", "in_act=snake", "in_scale=1 in_shift=1"}));
    return text + next_steps(is_first, is_last);
  }

  std::string next_steps(bool is_first, bool is_last) {
    std::string text = sometimes(4, "scale=1");
    text += below(4) == 0 ? "" : " bias=1";
    text += fmt::format(" act={}",
                        one_of({"none", "relu", "relu6", "prelu", "prelu:0.2", "silu", "gelu", "tanh"}));
    if (is_first) text += sometimes(6, "add=1");
    if (is_last) text += sometimes(2, one_of({"residual=1", "late_residual=1", "gate=1 residual=1"}));
    return text;
  }

  std::string next_spec() {
    rank_ = one_of({1, 2, 2, any_kind_ ? 3 : 2});
    std::string text = "chain in=" + (rank_ == 1 ? per_axis({2, 37, 301}) : per_axis({1, 2, 5, 9, 19, 35}));
    channels_ = one_of({1, 2, 3, 8, 12, 16});
    text += fmt::format(" c={}", channels_);
    text += fmt::format(" dtype={}", one_of({"f16", "f16", "f16", "bf16", "bf16", "f32", "f32", "tf32"}));
    for (const char* key : {"n=2", "layout=nchw", "out_layout=nchw", "out_dtype=f32"})
      text += sometimes(4, key);
    const int count = one_of({2, 2, 3, 3, 4, 5});
    for (int s = 0; s < count; ++s) text += next_stage(s == 0, s + 1 == count);
    return text;
  }

  std::string next_depthwise_spec() {
    rank_ = one_of({1, 2, 2, 2});
    const int ends = below(4), hidden = one_of({8, 24, 48, 72, 104, 144});
    const bool expands = ends != 0, projects = ends != 1, norms = below(3) == 0;
    std::string text = "chain in=" + (rank_ == 1 ? per_axis({2, 37, 301}) : per_axis({1, 2, 5, 7, 14, 19}));
    text += fmt::format(" c={}", expands ? one_of({8, 16, 24, 40, 96}) : hidden);
    text += fmt::format(" dtype={}", one_of({"f16", "bf16"}));
    text += sometimes(4, "n=2");
    if (projects) text += sometimes(4, "out_dtype=f32");
    const std::string before = sometimes(3, one_of({"in_act=relu", "in_scale=1 in_shift=1"}));
    if (expands) text += fmt::format(" | conv k={}{}{}", hidden, before, next_steps(true, false));
    text += fmt::format(" | conv k={0} groups={0} filter={1}", hidden, per_axis({2, 3, 3, 3, 5, 7}));
    text += " pad=" + per_axis({-1, 0, 1, 1, 2, 3});
    text += sometimes(3, "stride=" + per_axis({1, 2, 2, 3}));
    text += sometimes(5, "dilation=" + per_axis({1, 2, 3}));
    text += (expands ? "" : before) + next_steps(!expands, !projects);
    if (!projects) return text + sometimes(2, fmt::format("moments={}", hidden));
    if (norms)
      return text + " | bias_act in_norm=" +
             one_of({"layer in_scale=1 in_shift=1", "rms in_scale=1 in_act=silu", "layer"});
    text += fmt::format(" | conv k={}", one_of({8, 16, 24, 72}));
    return text + next_steps(false, true);
  }

  std::mt19937 random_;
  double most_flops_;
  bool any_kind_;
  int rank_ = 2, channels_ = 1;  // so far
};

// FSRCNN, whose stages take most of chain.tiled's paths.
inline std::string fsrcnn_spec(const std::string& head) {
  const std::string steps = " bias=1 act=prelu";
  std::string text = fmt::format("chain c=1 {0} | conv k=56 filter=5 pad=2{1} | conv k=12{1}", head, steps);
  for (int i = 0; i < 4; ++i) text += " | conv k=12 filter=3 pad=1" + steps;
  return text + " | conv k=56" + steps + " | deconv k=1 filter=9 stride=2 pad=4 out_pad=1 bias=1";
}

}  // namespace convtune::test
