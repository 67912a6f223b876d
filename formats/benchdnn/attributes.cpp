#include "formats/benchdnn/attributes.h"

#include <charconv>
#include <cmath>

#include "base/text.h"

namespace convtune::benchdnn {
namespace {

// One entry of an attribute: its kind, and then its parameters, with colons between.
class Entry {
 public:
  explicit Entry(std::string_view text) : fields_(split(text, ':')) {}

  std::string_view text(std::size_t index) const { return index < fields_.size() ? fields_[index] : ""; }

  // NaN, which equals no parameter that we take, if it is not a number.
  float number(std::size_t index, float absent) const {
    const std::string_view field = text(index);
    float value = absent;
    const auto [end, error] = std::from_chars(field.data(), field.data() + field.size(), value);
    const bool is_number = field.empty() || (error == std::errc() && end == field.data() + field.size());
    return is_number ? value : NAN;
  }

  // oneDNN's verbose converter writes eltwise_relu for relu. The _dst forms differ only going backward.
  std::string kind() const {
    std::string kind = lowercase(fields_[0]);
    for (const std::string_view prefix : {"eltwise_", "binary_"}) {
      if (kind.starts_with(prefix)) kind.erase(0, prefix.size());
    }
    return kind.substr(0, std::min(kind.find("_use_dst"), kind.find("_dst")));
  }

 private:
  std::vector<std::string_view> fields_;
};

// Whether an operand with this policy or mask has at most one value for each channel.
bool is_per_channel(std::string_view policy) {
  return policy.empty() || policy == "common" || policy == "0" || policy == "per_oc" ||
         policy == "per_dim_1" || policy == "2";
}

// Whether it has one for each output. A mask has a bit for each axis, and may leave out those of size 1.
bool is_per_output(std::string_view policy, Problem p) {
  const auto mask = parse_integer(policy);
  if (!mask) return policy == "per_tensor";
  p.output().layout = Layout::nchw;
  const std::vector<int64_t> shape = output_shape(p);
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] > 1 && (*mask >> axis & 1) == 0) return false;
  }
  return true;
}

bool is_output_type(std::string_view type, const Problem& p) { return type == name_of(p.output().type); }

std::optional<Activation> activation_of(const Entry& entry) {
  const std::string kind = entry.kind();
  if (kind == "prelu" && is_per_channel(entry.text(1))) return Activation{Act::prelu_per_channel};
  if (entry.number(3, 1) != 1) return std::nullopt;  // a factor on the result
  if (const float slope = entry.number(1, 0); kind == "relu" && std::isfinite(slope))
    return Activation{slope == 0 ? Act::relu : Act::prelu, slope};
  if (kind == "tanh") return Activation{Act::tanh};
  if (kind == "logistic") return Activation{Act::sigmoid};
  if (kind == "gelu_erf") return Activation{Act::gelu};
  if (kind == "gelu_tanh") return Activation{Act::gelu_tanh};
  if (kind == "mish") return Activation{Act::mish};
  if (const float alpha = entry.number(1, 0); kind == "elu" && std::isfinite(alpha))
    return Activation{Act::elu, alpha};
  if (kind == "swish" && entry.number(1, 1) == 1) return Activation{Act::silu};
  const bool is_a_sixth = std::fabs(entry.number(1, 1.0F / 6) - 1.0F / 6) < 1e-3F;
  if (kind == "hardswish" && is_a_sixth && entry.number(2, 0.5) == 0.5) return Activation{Act::hardswish};
  const bool clips =
      (kind == "clip" || kind == "clip_v2") && entry.number(1, 0) == 0 && entry.number(2, 0) == 6;
  if (clips || ((kind == "brelu" || kind == "bounded_relu") && entry.number(1, 0) == 6))
    return Activation{Act::relu6};
  return std::nullopt;
}

// The epilogue is act(sum * scale + bias + residual). A later scale folds into the bias, but not into a
// residual.
bool add_to_epilogue(const Entry& entry, Problem& p) {
  if (p.act().kind != Act::none) return false;
  if (const auto act = activation_of(entry)) {
    p.set({StepKey::act, *act});
    return true;
  }
  const std::string kind = entry.kind();
  const bool is_linear =
      kind == "linear" && std::isfinite(entry.number(1, 0) + entry.number(2, 0)) && entry.number(3, 1) == 1;
  const bool per_channel = is_per_channel(entry.text(2));
  const bool scales = is_linear ? entry.number(1, 0) != 1 : per_channel && (kind == "mul" || kind == "div");
  const bool shifts = is_linear ? entry.number(2, 0) != 0 : per_channel && (kind == "add" || kind == "sub");
  if (is_linear || scales || shifts) {
    if (scales) p.set({StepKey::scale});
    if (shifts) p.set({StepKey::bias});
    return !scales || !p.has(StepKey::residual);
  }
  const std::string_view last = entry.text(3);
  const bool sums = kind == "sum" && entry.number(1, 1) == 1 && entry.number(2, 0) == 0 &&
                    (last.empty() || is_output_type(last, p));
  const bool adds = kind == "add" && is_output_type(entry.text(1), p) && is_per_output(entry.text(2), p) &&
                    (last.empty() || last == "any" || layout_of(last) == p.output().layout);
  if (!(sums || adds) || p.has(StepKey::residual)) return false;
  p.set({StepKey::residual});
  return true;
}

// Old versions put a semicolon between entries.
template <class Apply>
std::string_view first_refused(std::string_view entries, Apply apply) {
  while (!entries.empty()) {
    const std::string_view entry = entries.substr(0, entries.find_first_of("+;"));
    if (!entry.empty() && !apply(Entry(entry))) return entry;
    entries.remove_prefix(std::min(entry.size() + 1, entries.size()));
  }
  return {};
}

}  // namespace

std::optional<Layout> layout_of(std::string_view tag) {
  for (const std::string_view first : {"abx", "abc", "abcd", "abcde", "ncw", "nchw", "ncdhw", "ncx"}) {
    if (tag == first) return Layout::nchw;
  }
  for (const std::string_view last : {"axb", "acb", "acdb", "acdeb", "nwc", "nhwc", "ndhwc", "nxc"}) {
    if (tag == last) return Layout::nhwc;
  }
  return std::nullopt;
}

// Those of the source and the weights come before the bias. The destination's comes after the activation.
std::string_view apply_scales(std::string_view scales, Problem& p) {
  return first_refused(scales, [&](const Entry& entry) {
    const bool is_common = entry.text(1) == "common" || entry.text(1) == "host_scalar";
    const bool is_source = entry.text(0) == "src" || entry.text(0) == "src0";
    p.set({StepKey::scale});
    return (is_source && is_common) || (entry.text(0) == "wei" && (is_common || entry.text(1) == "per_oc"));
  });
}

std::string_view apply_post_ops(std::string_view post_ops, Problem& p) {
  return first_refused(post_ops, [&](const Entry& entry) { return add_to_epilogue(entry, p); });
}

}  // namespace convtune::benchdnn
