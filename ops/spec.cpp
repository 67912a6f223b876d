#include "ops/spec.h"

#include <fmt/format.h>

#include <algorithm>
#include <boost/algorithm/string/replace.hpp>
#include <charconv>
#include <cmath>
#include <map>

#include "base/error.h"
#include "base/text.h"

namespace convtune {
namespace {

// The tensors that may be views: `in`, the keys of the steps whose operands are like it or the output, and
// `out`.
std::vector<std::string> view_prefixes() {
  std::vector<std::string> prefixes{"in"};
  for (int key = 0; key < step_key_count; ++key) {
    const StepDeclaration step = declaration_of(static_cast<StepKey>(key));
    if (step.operand == Like::input || step.operand == Like::output) prefixes.emplace_back(step.key);
  }
  prefixes.emplace_back("out");
  return prefixes;
}

constexpr float usual_epsilon = 1e-5F;
constexpr int64_t largest_factor = 64;

constexpr std::string_view example = "conv n=1 c=3 in=224x224 k=64 filter=7 stride=2 pad=3";

std::string normalized(std::string_view value) {
  std::string text = lowercase(trim(value));
  boost::replace_all(text, "\u00d7", "x");
  boost::replace_all(text, "\u2212", "-");
  return text;
}

template <class Enum>
Enum parse_name(std::string_view what, std::string_view text) {
  if (const auto value = from_name<Enum>(normalized(text))) return *value;
  throw InputError(fmt::format("unknown {} '{}'. Use one of: {}.", what, trim(text), all_names<Enum>()));
}

int64_t parse_number(std::string_view key, std::string_view whole, std::string_view part) {
  part = trim(part);
  if (const auto value = parse_integer(part)) return *value;
  if (part.size() > 1 &&
      part.find_first_not_of("0123456789", part[0] == '-' ? 1 : 0) == std::string_view::npos) {
    throw InputError(fmt::format("{}={} overflows 64 bits. Use a smaller size.", key, whole));
  }
  throw InputError(
      fmt::format("{}={}: '{}' is not a whole number. Write it as in: {}", key, whole, part, example));
}

std::optional<float> parse_decimal(std::string_view text) {
  float number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(number) : std::nullopt;
}

// NAME, or NAME:NUMBER.
Activation parse_activation(std::string_view key, std::string_view text) {
  const std::string_view name = trim(text.substr(0, text.find(':')));
  const bool has_number = text.find(':') != std::string_view::npos;
  std::vector<std::string> spellings;
  for (int code = 0; code < activation_count; ++code) {
    const Activation act{static_cast<Act>(code)};
    const ActivationTraits traits = traits_of(act.kind);
    const bool may_stand_alone = !traits.takes_number || traits.usual_number != 0;
    if (may_stand_alone) spellings.emplace_back(traits.name);
    if (traits.takes_number) spellings.push_back(fmt::format("{}:NUMBER", traits.name));
    if (name != traits.name || !(has_number ? traits.takes_number : may_stand_alone)) continue;
    if (!has_number) return {act.kind, traits.usual_number};
    const std::string_view number = trim(text.substr(text.find(':') + 1));
    if (const auto value = parse_decimal(number)) return {act.kind, *value};
    throw InputError(
        fmt::format("{}={}: '{}' is not a number. Write it as {}:0.1.", key, text, number, name));
  }
  throw InputError(fmt::format("unknown {} '{}'. Use one of: {}.", key, text, join(spellings, ", ")));
}

// The values of a spec, by key.
class Values {
 public:
  explicit Values(const SpecFields& fields) {
    for (const auto& [raw_key, value] : fields) {
      const std::string key = normalized(raw_key);
      if (std::ranges::count(spec_keys(), key) == 0) reject_key(key);
      if (!values_.emplace(key, normalized(value)).second) {
        throw InputError(fmt::format("the key '{}' is given twice. Keep one.", key));
      }
    }
  }

  const std::string* find(std::string_view key) const {
    const auto found = values_.find(key);
    return found == values_.end() ? nullptr : &found->second;
  }

  const std::string& required(std::string_view key, Op op) const {
    if (const std::string* value = find(key)) return *value;
    throw InputError(fmt::format("{} needs the key '{}'. A whole spec reads: {}", name_of(op), key, example));
  }

  int64_t number(std::string_view key, int64_t fallback) const {
    const std::string* value = find(key);
    return value != nullptr ? parse_number(key, *value, *value) : fallback;
  }

  float decimal(std::string_view key, float fallback) const {
    const std::string* value = find(key);
    const auto number = value != nullptr ? parse_decimal(*value) : fallback;
    if (number && std::isfinite(*number)) return *number;
    throw InputError(
        fmt::format("{}={} is not a finite number that f32 holds. Write it as 0.2 or 1e-5.", key, *value));
  }

  bool flag(std::string_view key, std::string_view choices = "1 or 0") const {
    const std::string* value = find(key);
    if (value == nullptr || *value == "0" || *value == "false" || *value == "no") return false;
    if (*value == "1" || *value == "true" || *value == "yes") return true;
    throw InputError(fmt::format("{}={} is neither on nor off. Use {}.", key, *value, choices));
  }

 private:
  [[noreturn]] static void reject_key(const std::string& key) {
    const auto keys = spec_keys();
    const std::string_view nearest =
        std::ranges::min(keys, {}, [&](auto each) { return edit_distance(key, each); });
    const bool close = key.size() > 2 && edit_distance(key, nearest) <= 2;
    throw InputError(fmt::format("unknown key '{}'.{} The keys are: {}.", key,
                                 close ? fmt::format(" Did you mean '{}'?", nearest) : "",
                                 join({keys.begin(), keys.end()}, ", ")));
  }

  std::map<std::string, std::string, std::less<>> values_;
};

void parse_axes(Stage& p, std::string_view key, const std::string* text, int64_t Axis::*field) {
  if (text == nullptr) return;
  const auto parts = split(*text, 'x');
  if (parts.size() != 1 && std::ssize(parts) != p.rank) {
    throw InputError(fmt::format("{}={} has {} values, but `in` has {}. Give one value, or one per axis.",
                                 key, *text, parts.size(), p.rank));
  }
  for (int a = 0; a < p.rank; ++a) {
    const std::string_view part = parts[parts.size() == 1 ? 0 : a];
    Axis& axis = p.axes[3 - p.rank + a];
    const auto colon = field == &Axis::pad ? part.find(':') : std::string_view::npos;
    axis.*field = parse_number(key, *text, part.substr(0, colon));
    if (field == &Axis::pad) {
      axis.pad_after =
          colon == std::string_view::npos ? axis.pad : parse_number(key, *text, part.substr(colon + 1));
    }
  }
}

int64_t parse_channels(const Values& values, Op op, std::string_view key, bool used) {
  if (used) return parse_number(key, values.required(key, op), values.required(key, op));
  if (values.find(key) != nullptr)
    throw InputError(fmt::format("{} has no '{}'. Leave it out.", name_of(op), key));
  return 1;
}

// One value if all axes agree and `collapse` is set, else one per axis.
template <class Text>
std::string axes_text(const Stage& p, bool collapse, Text text_of) {
  std::vector<std::string> parts;
  for (int a = 3 - p.rank; a < 3; ++a) parts.push_back(text_of(p.axes[a]));
  if (collapse && std::ranges::count(parts, parts[0]) == std::ssize(parts)) return parts[0];
  return join(parts, "x");
}

std::string value_of(const StageStep& step) {
  if (declaration_of(step.key).effect != Effect::activation) return step.by_item ? "item" : "1";
  const ActivationTraits traits = traits_of(step.act.kind);
  const bool is_usual = traits.usual_number != 0 && step.act.number == traits.usual_number;
  return traits.takes_number && !is_usual ? fmt::format("{}:{}", traits.name, step.act.number) : traits.name;
}

void parse_steps(Problem& p, const Values& values) {
  for (int code = 0; code < step_key_count; ++code) {
    const auto key = static_cast<StepKey>(code);
    const std::string* text = values.find(name_of(key));
    if (text == nullptr) continue;
    if (declaration_of(key).effect == Effect::activation) {
      p.set({key, parse_activation(name_of(key), *text)});
    } else if (declaration_of(key).may_vary_by_item()) {
      p.set({.key = key, .by_item = *text == "item"},
            *text == "item" || values.flag(name_of(key), "item, 1 or 0"));
    } else if (key == StepKey::residual && *text == "input") {
      throw InputError("residual=input is for a stage of a chain. Use residual=1, and pass the input twice.");
    } else {
      p.set({key}, values.flag(name_of(key)));
    }
  }
  const float factor = values.decimal("residual_factor", 1);
  if (factor == 1) return;
  if (!p.has(StepKey::residual) || factor == 0)
    throw InputError("residual_factor needs residual=1, and a number other than 0. Leave it out.");
  p.set({.key = StepKey::residual, .factor = factor});
}

// Of a tensor. tf32 is stored as f32.
std::optional<DType> parse_storage(const Values& values, std::string_view key) {
  const std::string* text = values.find(key);
  if (text == nullptr) return {};
  return *text == "i32" || *text == "int32" ? DType::i32 : stored_as(parse_dtype(*text));
}

void parse_types(Problem& p, const Values& values) {
  if (const auto* text = values.find("dtype")) p.arithmetic = parse_dtype(*text);
  p.own_input_type = parse_storage(values, "in_dtype");
  p.own_weight_type = parse_storage(values, "weight_dtype");
  p.output().type = parse_storage(values, "out_dtype").value_or(p.factor_type());
  for (const QuantKey key : all_quant_keys) {
    const std::string* text = values.find(name_of(key));
    const std::string choices = fmt::format("{}1 or 0, and give its values when the layer runs",
                                            is_of_weights(key) ? "channel, " : "");
    p.grain(key) = text != nullptr && *text == "channel" ? Grain::channel
                   : values.flag(name_of(key), choices)  ? Grain::tensor
                                                         : Grain::none;
  }
}

// Those of `upsample` or `shuffle`, as strides. Nothing if all are 1.
std::optional<Stage> parse_factors(const Problem& p, const Values& values, std::string_view key) {
  Stage factors{.rank = p.rank};
  parse_axes(factors, key, values.find(key), &Axis::stride);
  if (factors.axes == Stage().axes) return {};
  if (p.is_written_as_conv()) throw InputError("a layer takes upsample or shuffle, not both. Do one apart.");
  for (int a = 0; a < 3; ++a) {
    const Axis& axis = p.axes[a];
    const int64_t factor = factors.axes[a].stride;
    if (factor < 1 || factor > largest_factor)
      throw InputError(fmt::format("{}={} is no factor. Use 1 to {}.", key, factor, largest_factor));
    if (p.op != Op::conv || axis.stride != 1 || (axis.dilation != 1 && axis.filter != 1))
      throw InputError(fmt::format("{} needs a conv with a stride and a dilation of 1. Do it apart.", key));
  }
  return factors;
}

void parse_upsampling(Problem& p, const Values& values) {
  const std::optional<Stage> factors = parse_factors(p, values, "upsample");
  if (!factors) return;
  Problem upsampled = p;
  for (int a = 0; a < 3; ++a) {
    const int64_t in = p.axes[a].in, factor = factors->axes[a].stride;
    if (in > 0) upsampled.axes[a].in = std::min(in, INT64_MAX / factor) * factor;
  }
  canonical(upsampled);  // so that an error speaks of the conv
  for (int a = 0; a < 3; ++a) p.axes[a] = upsampled_as_deconv(p.axes[a], factors->axes[a].stride);
  p.op = Op::deconv;
  p.upsamples = true;
}

void parse_shuffle(Problem& p, const Values& values) {
  const std::optional<Stage> factors = parse_factors(p, values, "shuffle");
  if (!factors) return;
  canonical(p);  // so that an error speaks of the conv
  for (int a = 0; a < 3; ++a) p.axes[a] = shuffled_as_deconv(p.axes[a], factors->axes[a].stride);
  p.op = Op::deconv;
  p.shuffles = true;
  if (p.k_per_group() % p.shuffled_phases() != 0) {
    throw InputError(
        fmt::format("shuffle makes one channel of {}, but a group has {}. Give k before the shuffle.",
                    p.shuffled_phases(), p.k_per_group()));
  }
  p.k /= p.shuffled_phases();
}

// Returns whether there are any.
bool parse_views(Problem& p, const Values& values) {
  static const std::vector<std::string> prefixes = view_prefixes();
  bool any = false;
  for (const std::string& prefix : prefixes) {
    const std::string strides_key = prefix + "_strides", align_key = prefix + "_align";
    const std::string* strides = values.find(strides_key);
    if (strides == nullptr && values.find(align_key) == nullptr) continue;
    const auto tensor = std::ranges::find_if(
        p.tensors, [&](const Tensor& each) { return each.has_pixels() && each.key_prefix() == prefix; });
    if (p.op == Op::wgrad)
      throw InputError("wgrad takes no views. Leave their keys out, and copy the tensor.");
    if (p.op == Op::norm_stats && prefix == "out")
      throw InputError("the output of norm_stats is no view. Leave its keys out.");
    if (tensor == p.tensors.end()) {
      throw InputError(fmt::format("{} describes a tensor that the layer lacks. Leave it out, or add {}=1.",
                                   strides != nullptr ? strides_key : align_key, prefix));
    }
    tensor->view.alignment = values.number(align_key, widest_vector_bytes);
    if (strides != nullptr) {
      for (const std::string_view part : split(*strides, 'x'))
        tensor->view.strides.push_back(parse_number(strides_key, *strides, part));
    }
    any = true;
  }
  return any;
}

}  // namespace

std::span<const std::string_view> spec_keys() {
  // Canonical specs follow this order, so no two keys may change places.
  static const std::vector<std::string> keys = [] {
    std::vector<std::string> all{"n",         "c",       "in",         "upsample", "k",
                                 "filter",    "stride",  "pad",        "pad_mode", "dilation",
                                 "groups",    "shuffle", "out_pad",    "epsilon",  "dtype",
                                 "out_dtype", "layout",  "out_layout", "in_norm"};
    for (const std::string_view key : enum_names(StepKey{})) all.emplace_back(key);
    all.insert(std::ranges::find(all, "residual") + 1, "residual_factor");
    all.insert(std::ranges::find(all, "out_dtype"), {"in_dtype", "weight_dtype"});
    for (const std::string_view key : enum_names(QuantKey{}))
      all.emplace(std::ranges::find(all, "layout"), key);
    all.insert(all.end(), {"moments", "bias_from"});
    for (const std::string& prefix : view_prefixes())
      all.insert(all.end(), {prefix + "_strides", prefix + "_align"});
    all.emplace_back(stages_key);
    return all;
  }();
  static const std::vector<std::string_view> views(keys.begin(), keys.end());
  return views;
}

std::string to_spec(const StageStep& step) { return fmt::format("{}={}", name_of(step.key), value_of(step)); }

Arithmetic out_dtype_of(const Problem& p) {
  return p.output().type == p.input().type ? p.arithmetic : arithmetic_of(p.output().type);
}

Arithmetic parse_dtype(std::string_view text) {
  using enum Arithmetic;
  static const std::map<std::string, Arithmetic> aliases{
      {"fp32", f32},    {"float32", f32}, {"float", f32},     {"fp16", f16},
      {"float16", f16}, {"half", f16},    {"bfloat16", bf16}, {"int8", i8},
      {"s8", i8},       {"uint8", u8},    {"fp8", e4m3},      {"float8_e4m3fn", e4m3}};
  const auto alias = aliases.find(normalized(text));
  return alias != aliases.end() ? alias->second : parse_name<Arithmetic>("dtype", text);
}

Layout parse_layout(std::string_view text) {
  static const std::map<std::string, Layout> aliases{
      {"nwc", Layout::nhwc},           {"nlc", Layout::nhwc},           {"ndhwc", Layout::nhwc},
      {"channels_last", Layout::nhwc}, {"ncw", Layout::nchw},           {"ncl", Layout::nchw},
      {"ncdhw", Layout::nchw},         {"channels_first", Layout::nchw}};
  const auto alias = aliases.find(normalized(text));
  return alias != aliases.end() ? alias->second : parse_name<Layout>("layout", text);
}

Problem parse_spec(std::string_view op, const SpecFields& fields) {
  Problem p;
  p.op = parse_name<Op>("op", op);
  const Values values(fields);
  if (p.is_chain()) return parse_chain(fields);
  if (values.find(stages_key) != nullptr) {
    throw InputError(
        fmt::format("{} has no stages. Write a chain as: chain c=1 in=32x32 | conv k=8 filter=3 | conv k=1",
                    name_of(p.op)));
  }
  p.n = values.number("n", 1);
  p.c = parse_channels(values, p.op, "c", !p.is_reduce());
  p.k = parse_channels(values, p.op, "k", p.has_filter());
  p.groups = values.number("groups", 1);

  const std::string& in = values.required("in", p.op);
  const auto rank = std::ranges::count(in, 'x') + 1;
  if (rank > 3) throw InputError(fmt::format("in={} has {} extents. Give one to three.", in, rank));
  p.rank = static_cast<int>(rank);
  parse_axes(p, "in", &in, &Axis::in);
  parse_axes(p, "filter", values.find("filter"), &Axis::filter);
  parse_axes(p, "stride", values.find("stride"), &Axis::stride);
  parse_axes(p, "pad", values.find("pad"), &Axis::pad);
  parse_axes(p, "dilation", values.find("dilation"), &Axis::dilation);
  parse_axes(p, "out_pad", values.find("out_pad"), &Axis::out_pad);

  parse_upsampling(p, values);
  parse_shuffle(p, values);
  if (const auto* text = values.find("in_norm")) p.in_norm = parse_name<ChannelNorm>("in_norm", *text);
  if (const auto* text = values.find("pad_mode")) p.pad_mode = parse_name<PadMode>("pad_mode", *text);
  if (p.has_epsilon()) p.epsilon = values.decimal("epsilon", usual_epsilon);
  if (p.op == Op::bias_act && !p.has_epsilon() && values.find("epsilon") != nullptr)
    throw InputError("epsilon needs a norm. Add in_norm, or leave it out.");
  for (const char* key : {"epsilon", "out_dtype", "out_layout"}) {
    if (values.find(key) != nullptr &&
        (key == std::string_view("epsilon") ? !p.has_epsilon() : p.op == Op::norm_stats))
      throw InputError(fmt::format("{} has no '{}'. Leave it out.", trim(op), key));
  }

  parse_types(p, values);
  if (const auto* text = values.find("layout")) p.output().layout = p.input().layout = parse_layout(*text);
  if (const auto* text = values.find("out_layout")) p.output().layout = parse_layout(*text);
  parse_steps(p, values);
  p.moment_groups = values.number("moments", 0);
  if (const auto* text = values.find("bias_from")) p.bias_from = parse_name<BiasFrom>("bias_from", *text);
  p = canonical(std::move(p));
  return parse_views(p, values) ? canonical(p) : p;
}

Problem parse_spec(std::string_view text) {
  const auto bar = text.find('|');
  std::string line(text.substr(0, bar));
  std::ranges::replace_if(
      line, [](char c) { return c == '\t' || c == '\n' || c == '\r'; }, ' ');
  const auto words = split(trim(line), ' ');
  SpecFields fields;
  for (const std::string_view word : std::span(words).subspan(1)) {
    if (word.empty()) continue;
    const auto equals = word.find('=');
    if (equals == std::string_view::npos) {
      throw InputError(fmt::format("'{}' is not of the form key=value. A spec reads: {}", word, example));
    }
    fields.emplace_back(word.substr(0, equals), word.substr(equals + 1));
  }
  if (bar != std::string_view::npos) fields.emplace_back(stages_key, text.substr(bar + 1));
  return parse_spec(words[0], fields);
}

SpecFields spec_fields(const Problem& p) {
  SpecFields fields;
  const auto put = [&](std::string_view key, std::string_view value, std::string_view fallback) {
    if (value != fallback) fields.emplace_back(key, value);
  };
  const Stage written = as_written(p);
  const auto per_axis = [&](int64_t Axis::*field) {
    return axes_text(written, field != &Axis::in,
                     [&](const Axis& axis) { return std::to_string(axis.*field); });
  };
  const auto factors = [&] {
    return axes_text(p, true, [](const Axis& axis) { return std::to_string(axis.stride); });
  };
  const auto pad_text = [](const Axis& axis) {
    return axis.pad == axis.pad_after ? std::to_string(axis.pad)
                                      : fmt::format("{}:{}", axis.pad, axis.pad_after);
  };
  put("n", std::to_string(p.n), "1");
  if (!p.is_reduce()) put("c", std::to_string(p.c), "");
  put("in", per_axis(&Axis::in), "");
  if (p.upsamples) put("upsample", factors(), "");
  if (p.has_filter()) put("k", std::to_string(written.k), "");
  put("filter", per_axis(&Axis::filter), "1");
  put("stride", per_axis(&Axis::stride), "1");
  put("pad", axes_text(written, true, pad_text), "0");
  put("pad_mode", name_of(p.pad_mode), "zeros");
  put("dilation", per_axis(&Axis::dilation), "1");
  put("groups", std::to_string(p.groups), "1");
  if (p.shuffles) put("shuffle", factors(), "");
  put("out_pad", per_axis(&Axis::out_pad), "0");
  if (p.has_epsilon()) put("epsilon", fmt::to_string(p.epsilon), fmt::to_string(usual_epsilon));
  put("dtype", name_of(p.arithmetic), "f32");
  if (p.own_input_type) put("in_dtype", name_of(*p.own_input_type), "");
  if (p.own_weight_type) put("weight_dtype", name_of(*p.own_weight_type), "");
  if (p.op != Op::norm_stats) put("out_dtype", name_of(p.output().type), name_of(p.factor_type()));
  for (const QuantKey key : all_quant_keys) {
    if (p.has(key)) put(name_of(key), p.grain(key) == Grain::channel ? "channel" : "1", "");
  }
  put("layout", name_of(p.input().layout), "nhwc");
  put("out_layout", name_of(p.output().layout), name_of(p.input().layout));
  put("in_norm", name_of(p.in_norm), "none");
  for (const std::vector<StageStep>* steps : {&p.before, &p.after}) {
    for (const StageStep& step : *steps) {
      put(name_of(step.key), value_of(step), "");
      put("residual_factor", fmt::to_string(step.factor), "1");
    }
  }
  put("moments", std::to_string(p.moment_groups), "0");
  put("bias_from", name_of(p.bias_from), "none");
  for (const Tensor& tensor : p.tensors) {
    if (!tensor.is_view()) continue;
    put(tensor.key_prefix() + "_strides", fmt::to_string(fmt::join(tensor.view.strides, "x")), "");
    put(tensor.key_prefix() + "_align", std::to_string(tensor.view.alignment),
        std::to_string(widest_vector_bytes));
  }
  if (p.is_chain()) {
    std::erase_if(fields, [](const auto& field) { return !is_head_key(field.first); });
    put(stages_key, stages_text(p), "");
  }
  return fields;
}

std::string to_spec(const Problem& problem) {
  std::string text(name_of(written_op(problem)));
  for (const auto& [key, value] : spec_fields(problem))
    text.append(key == stages_key ? " | " : " " + key + "=").append(value);
  return text;
}

std::string family_key(const Problem& problem) {
  // The far-side pad and out_pad only set the output's extents, which a size-generic kernel takes as
  // arguments.
  Problem family = problem;
  family.n = 1;
  for (Axis& axis : family.axes) {
    axis.in = 0;
    axis.pad_after = axis.pad;
    axis.out_pad = 0;
  }
  // Of a view, such a kernel knows the pitch of the pixels and how wide a vector may be.
  std::string views;
  for (Tensor& tensor : family.tensors) {
    if (!tensor.is_view()) continue;
    views += fmt::format(" {}_view={}/{}", tensor.key_prefix(), tensor.stride(Dim::w), tensor.vector_width());
    tensor.view = {};
  }
  return to_spec(family) + views;
}

std::vector<std::string> nearest_first(std::vector<std::string> specs, const Problem& problem) {
  // Axis by axis, because layers with equal numbers of pixels can want very different tiles.
  const auto distance_of = [&](const Problem& other) {
    const auto apart = [](int64_t x, int64_t y) { return std::abs(std::log2(x) - std::log2(y)); };
    return apart(other.n, problem.n) + apart(other.d().in, problem.d().in) +
           apart(other.h().in, problem.h().in) + apart(other.w().in, problem.w().in);
  };
  std::vector<std::pair<double, std::string>> ranked;
  ranked.reserve(specs.size());
  for (const std::string& spec : specs) ranked.emplace_back(distance_of(parse_spec(spec)), spec);
  std::ranges::sort(ranked);
  for (std::size_t i = 0; i < specs.size(); ++i) specs[i] = std::move(ranked[i].second);
  return specs;
}

}  // namespace convtune
