#include "formats/benchdnn/options.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <set>

#include "base/text.h"
#include "formats/benchdnn/attributes.h"
#include "formats/common/geometry.h"
#include "formats/common/limits.h"
#include "formats/common/messages.h"
#include "ops/gradients.h"
#include "ops/spec.h"

namespace convtune::benchdnn {
namespace {

// These say how benchdnn runs a layer, or how it stores weights, which a Plan packs its own way.
// clang-format off
constexpr auto run_options = std::to_array<std::string_view>({
    "alg", "allow-enum-tags-only", "allow-unimpl", "attr-acc-mode", "attr-deterministic", "attr-same-pd-check",
    "attr-scratchpad", "canonical", "check-ref-impl", "cold-cache", "cpu-isa-hints", "ctx-exe", "ctx-init",
    "engine", "execution-mode", "fast-ref", "fast-ref-gpu", "fix-times-per-prb", "global-impl",
    "global-skip-impl", "impl", "max-ms-per-prb", "mem-check", "memory-kind", "mode", "mode-modifier",
    "num-streams", "perf-template", "repeats-per-prb", "skip-impl", "stream-kind", "summary", "verbose", "wtag"});
// clang-format on

// A layer in the making. A side whose tag is `any` has no layout yet.
struct Run {
  Problem p;
  std::optional<Layout> source, destination;
  Problem (*gradient)(const Problem&) = nullptr;  // that is run in place of the layer
};

// Each of these applies one value, and returns the part of it that a spec cannot say.
using Apply = std::string_view (*)(std::string_view value, Run& run);

std::string_view unless(bool is_taken, std::string_view value) { return is_taken ? "" : value; }

std::string_view set_direction(std::string_view value, Run& run) {
  const std::string direction = lowercase(value);
  run.p.set({StepKey::bias}, direction == "fwd_b" || direction == "bwd_wb");
  if (direction == "bwd_d") run.gradient = data_gradient;
  if (direction == "bwd_w" || direction == "bwd_wb") run.gradient = weight_gradient;
  return unless(
      run.gradient != nullptr || direction == "fwd_b" || direction == "fwd_d" || direction == "fwd_i", value);
}

// One type, or those of the source, the weights and the destination. --cfg had no colons, and suffixes for
// how benchdnn fills the tensors.
std::string_view set_types(std::string_view value, Run& run) {
  std::string types = lowercase(value.substr(0, value.starts_with("f32_") ? 3 : value.size()));
  std::erase(types, ':');
  for (const DType in : {DType::f32, DType::f16, DType::bf16}) {
    for (const DType out : {DType::f32, DType::f16, DType::bf16}) {
      if (types != fmt::format("{0}{0}{1}", name_of(in), name_of(out)) && (in != out || types != name_of(in)))
        continue;
      run.p.arithmetic = arithmetic_of(in);
      run.p.output().type = out;
      return {};
    }
  }
  return value;
}

// Our bias is f32 whatever its type here.
std::string_view set_bias(std::string_view value, Run& run) {
  if (value != "undef") run.p.set({StepKey::bias});
  return unless(value == "undef" || value == "f32" || value == "f16" || value == "bf16", value);
}

std::string_view set_batch(std::string_view value, Run& run) {
  const int64_t n = parse_integer(value).value_or(-1);
  if (n > 0) run.p.n = n;
  return unless(n >= 0, value);
}

template <std::optional<Layout> Run::*side>
std::string_view set_tag(std::string_view tag, Run& run) {
  run.*side = layout_of(tag);
  return unless(run.*side || tag == "any", tag);
}

// SOURCE:WEIGHTS:DESTINATION, each empty or like 72x1x24x8.
std::string_view set_strides(std::string_view value, Run& run) {
  const auto set = [](std::string_view text, const std::vector<int64_t>& sizes, std::optional<Layout>& side) {
    std::vector<int64_t> strides;
    for (const std::string_view stride : split(text, 'x'))
      strides.push_back(parse_integer(stride).value_or(-1));
    for (const Layout layout : {Layout::nhwc, Layout::nchw}) {
      if (!side && is_dense(sizes, strides, layout)) side = layout;
    }
    return text.empty() || side;
  };
  Problem plain = run.p;
  plain.input().layout = plain.output().layout = Layout::nchw;
  const auto sides = split(value, ':');
  return unless(sides.size() == 3 && set(sides[0], input_shape(plain), run.source) &&
                    set(sides[2], output_shape(plain), run.destination),
                value);
}

// Every mode that lets f32 be rounded lets it be rounded to tf32.
std::string_view set_math_mode(std::string_view value, Run& run) {
  const std::string_view mode = split(value, ':')[0];
  const bool rounds = mode == "tf32" || mode == "f16" || mode == "bf16" || mode == "any";
  if (rounds && run.p.arithmetic == Arithmetic::f32) run.p.arithmetic = Arithmetic::tf32;
  return unless(rounds || mode == "strict", value);
}

std::string_view set_scales(std::string_view value, Run& run) { return apply_scales(value, run.p); }

void settle_layouts(Run& run) {
  run.p.input().layout = run.source.value_or(run.destination.value_or(Layout::nhwc));
  run.p.output().layout = run.destination.value_or(run.p.input().layout);
}

std::string_view set_post_ops(std::string_view value, Run& run) {
  settle_layouts(run);
  return apply_post_ops(value, run.p);
}

// Old versions had all attributes in one option.
std::string_view set_attributes(std::string_view value, Run& run) {
  constexpr std::string_view post_ops = "post_ops=";
  return value.starts_with(post_ops) ? set_post_ops(value.substr(post_ops.size()), run) : value;
}

struct LayerOption {
  std::string_view name;
  Apply apply;
};

// In the order in which they must be applied.
constexpr auto layer_options = std::to_array<LayerOption>({{"dir", set_direction},
                                                           {"dt", set_types},
                                                           {"bia-dt", set_bias},
                                                           {"mb", set_batch},
                                                           {"stag", set_tag<&Run::source>},
                                                           {"dtag", set_tag<&Run::destination>},
                                                           {"strides", set_strides},
                                                           {"attr-fpmath", set_math_mode},
                                                           {"attr-scales", set_scales},
                                                           {"attr-post-ops", set_post_ops},
                                                           {"attr", set_attributes}});

bool is_layer_option(std::string_view name) {
  return std::ranges::count(layer_options, name, &LayerOption::name) > 0;
}

using Values = std::map<std::string_view, std::string_view>;

// Returns why the run is not tuned, or nothing.
std::string apply_all(const Values& values, Run& run) {
  const auto reason = [](std::string_view name, std::string_view part) {
    return name == "dt" ? "shape of type " + excerpt(part)
                        : fmt::format("shape with --{} {}", name, excerpt(part));
  };
  for (const auto& [name, apply] : layer_options) {
    const auto value = values.find(name);
    if (value == values.end()) continue;
    if (const std::string_view part = apply(value->second, run); !part.empty()) return reason(name, part);
  }
  // Any other attribute, such as zero points, computes something that we do not.
  for (const auto& [name, value] : values) {
    if (!is_layer_option(name)) return reason(name, value);
  }
  settle_layouts(run);
  if (run.gradient == nullptr) return {};
  const Problem layer = canonical(run.p);
  if (std::ssize(layer.after) > (layer.has(StepKey::bias) ? 1 : 0) ||
      layer.output().type != layer.input().type)
    return "backward shape with post-ops, scales or two types";
  run.p = run.gradient(layer);
  return {};
}

}  // namespace

bool Options::read(std::string_view option) {
  const auto equals = option.find('=');
  std::string name(option.substr(2, equals - 2));
  std::ranges::replace(name, '_', '-');
  if (name == "cfg") name = "dt";
  if (name == "reset") lists_.clear();
  if (name == "reset" || std::ranges::count(run_options, name) > 0) return true;
  if (equals == std::string_view::npos || (!is_layer_option(name) && !name.starts_with("attr-")))
    return false;
  const auto values = split(option.substr(equals + 1), ',');
  lists_[name].assign(values.begin(), values.end());
  return true;
}

void Options::add_runs(const Layer& shape, Imported& imported) const {
  std::size_t combinations = 1;
  for (const auto& [name, list] : lists_) {
    if ((combinations *= list.size()) <= import_limits::option_combinations) continue;
    throw InputError(fmt::format(
        "the options give one shape more than {} combinations, which is the limit. Shorten their lists.",
        import_limits::option_combinations));
  }
  // Runs that differ only in what is no part of a layer, as FWD_D and FWD_I do, are one layer of the model.
  std::set<std::string> specs;
  for (std::size_t combination = 0; combination < combinations; ++combination) {
    Values values;
    std::size_t rest = combination;
    for (const auto& [name, list] : lists_) {
      if (const std::string& value = list[rest % list.size()]; !value.empty()) values.emplace(name, value);
      rest /= list.size();
    }
    Run run{.p = shape.problem};
    if (const std::string reason = apply_all(values, run); !reason.empty()) {
      imported.skip(reason, shape.count);
    } else if (const Problem problem = canonical(run.p); specs.insert(to_spec(problem)).second) {
      imported.merge({shape.name, shape.count, problem});
    }
  }
}

}  // namespace convtune::benchdnn
