#include "variants/variant.h"

#include <algorithm>
#include <utility>

namespace convtune {

int64_t Target::vector_width(Like side, int64_t width) const {
  for (const Tensor& tensor : problem.tensors) {
    if (tensor.like != side || !tensor.is_view()) continue;
    // A longer vector moves in several of the widest accesses.
    const int most = tensor.vector_width();
    if (most * size_of(tensor.type) < widest_vector_bytes) width = std::gcd(width, most);
  }
  return width;
}

bool Target::is_contiguous(Like side, Dim outer, Dim inner) const {
  return std::ranges::all_of(problem.tensors, [&](const Tensor& tensor) {
    if (tensor.like != side || !tensor.is_view()) return true;
    const bool within_row = outer >= Dim::w && (tensor.layout != Layout::nchw || outer == Dim::w);
    return (sizing == Sizing::fixed || within_row) && tensor.is_contiguous(outer, inner);
  });
}

Support Variant::supports(const Target& target) const {
  const Problem& p = target.problem;
  if (p.is_chain() && !extras().chains) return Support::no("runs no chain");
  if (p.pad_mode != PadMode::zeros && !extras().pad_modes) return Support::no("pads only with zeros");
  if (p.shuffles && p.count(Like::output_channels) > 0 && !extras().shuffled_vectors)
    return Support::no("takes no vector, such as a bias, before a shuffle");
  if (p.in_norm != ChannelNorm::none && !extras().in_norm) return Support::no("takes no in_norm");
  if (p.moment_groups > 0 && !extras().moments) return Support::no("gives no moments");
  if (p.op == Op::wgrad && !extras().wgrad) return Support::no("computes no wgrad");
  if (p.is_quantized() && bytes() != Bytes::everything) {
    if (bytes() == Bytes::none) return Support::no("takes no 8-bit tensor");
    if (bytes() == Bytes::weights && is_8_bit(p.factor_type()))
      return Support::no("multiplies no 8-bit values");
    if (p.has(QuantKey::w_zero)) return Support::no("takes no w_zero");
    if (p.has(QuantKey::w_scale) && p.has(StepKey::scale))
      return Support::no("takes w_scale or scale, not both");
  }
  return supports_layer(as_seen(target));
}

Target Variant::as_seen(Target target) const {
  Problem& p = target.problem;
  if (p.is_quantized() && bytes() != Bytes::everything) {
    const Grain scales = std::exchange(p.grain(QuantKey::w_scale), Grain::none);
    if (scales != Grain::none) p.set({StepKey::scale});
    target.has_one_scale = scales == Grain::tensor;
    if (bytes() == Bytes::weights && !is_float(p.output().type))
      p.output().type = DType::f32, p.output().view = {}, p.grains = {};
    p = canonical(std::move(p));
  }
  // One channel lies alike in both layouts, but in nchw a shuffle's phases would be stored one by one.
  if (p.shuffles && p.k == 1 && !p.has_views() && p.input().layout == Layout::nhwc) {
    p.output().layout = Layout::nhwc;
    p = canonical(std::move(p));
  }
  const bool has_unit_strides = std::ranges::count(p.axes, 1, &Axis::stride) == 3;
  if (!sees_deconv_as_conv() || !p.has_transposed_weights() || !has_unit_strides) return target;
  p.op = Op::conv;
  for (Axis& axis : p.axes) {
    axis.pad = axis.span() - 1 - axis.pad;
    fit_output(axis, false, axis.out);
  }
  p = canonical(std::move(p));
  target.is_mirrored = true;
  return target;
}

void ConfigList::keep_matching(const Config& wanted) {
  ConfigList kept{.essential = essential};
  for (int i = 0; i < std::ssize(configs); ++i) {
    if (matches(configs[i], wanted)) {
      kept.configs.push_back(std::move(configs[i]));
      if (!estimates_us.empty()) kept.estimates_us.push_back(estimates_us[i]);
    } else if (i < essential && kept.essential > 1) {
      --kept.essential;
    }
  }
  *this = std::move(kept);
}

}  // namespace convtune
