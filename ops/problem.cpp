#include "ops/problem.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/error.h"
#include "ops/geometry.h"

namespace convtune {
namespace {

// With these limits no product of two sizes, and no count of bytes, overflows 64 bits.
constexpr int64_t largest_geometry = int64_t{1} << 24;
constexpr int64_t largest_extent = int64_t{1} << 36;

void check_range(std::string_view key, int64_t value, int64_t low, int64_t high) {
  if (value < low) throw InputError(fmt::format("{}={} is too small. Use at least {}.", key, value, low));
  if (value > high) throw InputError(fmt::format("{}={} is too large. Use at most {}.", key, value, high));
}

void check_channels(Problem& p) {
  if (p.is_reduce()) p.c = p.k;
  if (!p.has_filter()) p.k = p.c;
  check_range("n", p.n, 1, largest_extent);
  check_range(p.is_reduce() ? "k" : "c", p.c, 1, largest_geometry);
  check_range("k", p.k, 1, largest_geometry);
  check_range("groups", p.groups, 1, largest_geometry);
  if (p.is_reduce() && p.groups != 1) {
    throw InputError(fmt::format("{} has no groups, but groups={}. Leave it out.", name_of(p.op), p.groups));
  }
  check_range("moments", p.moment_groups, 0, largest_geometry);
  if (p.moment_groups > 0 && (!p.has_weights() || p.k % p.moment_groups != 0)) {
    throw InputError(fmt::format(
        "moments={} needs a conv or deconv whose output has a multiple of so many channels. Use norm_stats.",
        p.moment_groups));
  }
  if (p.c % p.groups != 0 || p.k % p.groups != 0) {
    throw InputError(fmt::format(
        "groups={} must divide both c={} and k={}. Count the channels over all groups.", p.groups, p.c, p.k));
  }
}

void check_axis(const Problem& p, const Axis& axis) {
  check_range("in", axis.in, 1, largest_extent);
  check_range("filter", axis.filter, 1, largest_geometry);
  check_range("stride", axis.stride, 1, largest_geometry);
  check_range("dilation", axis.dilation, 1, largest_geometry);
  check_range("pad", axis.pad, -largest_geometry, largest_geometry);
  check_range("pad", axis.pad_after, -largest_geometry, largest_geometry);
  check_range("out_pad", axis.out_pad, 0, 2 * largest_geometry);
  if (axis.span() > largest_geometry) {
    throw InputError(fmt::format("filter={} at dilation={} spans {} elements. Keep the span within {}.",
                                 axis.filter, axis.dilation, axis.span(), largest_geometry));
  }
  if (!p.is_transposed() && axis.out_pad != 0) {
    throw InputError(fmt::format("out_pad={} is for deconv and deconv_reduce. Leave it out of {}.",
                                 axis.out_pad, name_of(p.op)));
  }
  if (!p.has_filter() && axis != Axis{.in = axis.in, .out = axis.out})
    throw InputError(
        fmt::format("{} has no filter, stride, pad or dilation. Leave them out.", name_of(p.op)));
}

// Among the far-side pads that give this output, takes the one nearest to symmetric.
void settle_forward(Axis& axis) {
  const int64_t padded = axis.in + axis.pad + axis.pad_after;
  if (padded < axis.span()) {
    throw InputError(fmt::format(
        "the output is empty: filter={} at dilation={} spans {}, but in={} with pad={}:{} is only {} long. "
        "Use a larger input, more padding or a smaller filter.",
        axis.filter, axis.dilation, axis.span(), axis.in, axis.pad, axis.pad_after, padded));
  }
  axis.out = (padded - axis.span()) / axis.stride + 1;
  const int64_t least = axis.least_far_pad();
  axis.pad_after = std::clamp(axis.pad, least, least + axis.stride - 1);
}

// Only out_pad minus the far-side pad matters; out_pad takes up the difference where it can.
void settle_transposed(Axis& axis) {
  const int64_t growth = axis.out_pad - axis.pad_after;
  axis.out = (axis.in - 1) * axis.stride + axis.span() - axis.pad + growth;
  if (axis.out < 1) {
    throw InputError(
        fmt::format("the output is empty: pad={}:{} removes all that in={}, filter={} and stride={} give. "
                    "Use less padding.",
                    axis.pad, axis.pad_after, axis.in, axis.filter, axis.stride));
  }
  axis.out_pad = std::max<int64_t>(axis.pad + growth, 0);
  axis.pad_after = axis.out_pad - growth;
  check_range("out_pad", axis.out_pad, 0, 2 * largest_geometry);
}

void settle_pad_mode(Problem& p) {
  if (p.pad_mode == PadMode::zeros) return;
  if (p.op != Op::conv)
    throw InputError("pad_mode is for a conv without upsampling or a shuffle. Pad the input apart.");
  int64_t most = 0;
  for (const Axis& axis : p.axes) {
    const int64_t read = std::max(axis.pad, axis.least_far_pad());
    if (p.pad_mode == PadMode::reflect && read >= axis.in) {
      throw InputError(fmt::format(
          "pad_mode=reflect needs a pad below the extent, but {} is not below in={}. Use a larger input.",
          read, axis.in));
    }
    most = std::max({most, axis.pad, axis.pad_after});
  }
  if (most == 0) p.pad_mode = PadMode::zeros;
}

void settle_activation(Activation& act) {
  const ActivationTraits traits = traits_of(act.kind);
  if (!std::isfinite(act.number)) {
    throw InputError(fmt::format("the number after {0} must be finite. Write it as {0}:0.1.", traits.name));
  }
  if (!traits.takes_number || act.number == 0) act.number = 0;  // also turns -0 into 0
}

void check_norm(const Problem& p) {
  const bool is_by_pixel = p.in_norm != ChannelNorm::none;
  if (is_by_pixel && (p.op != Op::bias_act || p.has(StepKey::add)))
    throw InputError("in_norm is for a bias_act without add. Make the norm a layer of its own.");
  if (p.input().layout == Layout::gnhwc || (is_by_pixel && p.output().layout == Layout::gnhwc))
    throw InputError(
        fmt::format("{} takes no gnhwc. Use nhwc or nchw.", is_by_pixel ? "in_norm" : "norm_stats"));
  if (!(p.epsilon > 0 && std::isfinite(p.epsilon)))
    throw InputError(fmt::format("epsilon={} must be positive and finite. Write it as 1e-5.", p.epsilon));
  if (is_by_pixel && p.epsilon < 1e-15F)
    throw InputError(fmt::format(
        "epsilon={} is too small for in_norm, whose squares are f32. Use at least 1e-15.", p.epsilon));
}

void settle_norm_stats(Problem& p) {
  for (const std::vector<StageStep>* steps : {&p.before, &p.after}) {
    for (const StageStep& step : *steps) {
      if (step.key == StepKey::scale || step.key == StepKey::bias) continue;
      throw InputError(
          fmt::format("norm_stats takes only scale and bias, not {}. Leave it out.", name_of(step.key)));
    }
  }
  p.arithmetic = arithmetic_of(stored_as(p.arithmetic));
  p.output().type = DType::f32;
  p.output().layout = p.input().layout;
}

void settle_wgrad(Problem& p) {
  if (!p.before.empty() || p.has_epilogue()) {
    const StepKey key = (p.has_epilogue() ? p.after : p.before).front().key;
    throw InputError(fmt::format(
        "wgrad takes no step, such as {}. {}.", name_of(key),
        key == StepKey::bias ? "For the bias gradient, write bias_from=gradient" : "Leave it out"));
  }
  if (p.has_views()) throw InputError("wgrad takes no views. Copy the tensor.");
  if (p.input().layout == Layout::gnhwc || p.output().layout == Layout::gnhwc)
    throw InputError("wgrad takes no gnhwc. Use nhwc or nchw.");
  if (p.c_per_group() == 1 || p.taps() == 1) p.output().layout = p.input().layout;  // both orders are one
}

void check_quantized(const Problem& p) {
  const auto refuse = [](std::string_view what) {
    throw InputError(fmt::format("a quantised layer takes no {}. Make that a layer of its own.", what));
  };
  const bool only_quantizes = p.op == Op::bias_act && is_float(p.factor_type()) && !p.own_weight_type;
  if (!p.has_weights() && !only_quantizes) {
    throw InputError(fmt::format("{} takes no 8-bit {}: only conv and deconv do. Use f32, f16 or bf16.",
                                 name_of(p.op),
                                 p.op == Op::bias_act ? "input or weights" : "type, scale or zero point"));
  }
  if (p.is_written_as_conv()) refuse(p.upsamples ? "upsample" : "shuffle");
  if (p.in_norm != ChannelNorm::none) refuse("in_norm");
  if (p.moment_groups > 0 && !is_float(p.output().type)) refuse("moments of an output that is no float");
  if (p.has_weights() && !p.before.empty())
    refuse(fmt::format("step before the op, such as {}", name_of(p.before[0].key)));
  if (p.output().type == DType::i32 && p.has_epilogue()) {
    throw InputError(fmt::format("out_dtype=i32 is the bare sum, and takes no {}. Leave it out, or use f32.",
                                 name_of(p.after[0].key)));
  }
  if (p.residuals() > 0 && !is_float(p.output().type)) {
    throw InputError(
        fmt::format("a residual or a gate needs an output in f32, f16 or bf16, not out_dtype={}.",
                    name_of(p.output().type)));
  }
  p.types().check(terms_per_output(p));
}

Layout layout_of(const Problem& p, Like like) {
  return (like == Like::input || like == Like::gradient ? p.input() : p.output()).layout;
}

// Without strides.
std::vector<TensorAxis> axes_of(const Problem& p, Like like) {
  std::vector<TensorAxis> axes;
  const auto given_axes = like == Like::weights ? as_written(p).axes : p.axes;
  const auto append = [&](int64_t Axis::*extent) {
    for (int a = 3 - p.rank; a < 3; ++a)
      axes.push_back({extent == &Axis::filter ? Dim::tap : spatial_dims[a], given_axes[a].*extent});
  };
  if (like == Like::output && p.op == Op::norm_stats)
    return {{Dim::tap, 2}, {Dim::n, p.n}, {Dim::channel, p.k}};
  if (like == Like::moments) return {{Dim::tap, 2}, {Dim::n, p.n}, {Dim::group, p.moment_groups}};
  if (like == Like::input_channels) return {{Dim::channel, p.c}};
  if (like == Like::output_channels) return {{Dim::channel, p.written_k()}};
  if (like == Like::bias_gradient) return {{Dim::channel, p.bias_gradients()}};
  if (like == Like::quantization) return {{Dim::channel, 1}};
  if (like == Like::weight_gradient) {
    axes = {{Dim::channel, p.k}};
    append(&Axis::filter);
    axes.insert(p.output().layout == Layout::nchw ? axes.begin() + 1 : axes.end(),
                {Dim::channel, p.c_per_group()});
    return axes;
  }
  if (like == Like::weights) {
    axes = {{Dim::channel, p.written_k()}, {Dim::channel, p.c_per_group()}};
    if (p.has_transposed_weights()) axes = {{Dim::channel, p.c}, {Dim::channel, p.k_per_group()}};
    append(&Axis::filter);
    return axes;
  }
  const bool is_input = like == Like::input, has_taps = is_input && p.is_reduce();
  const Layout layout = has_taps ? Layout::nhwc : layout_of(p, like);
  const int64_t channels = is_input ? p.c : p.k;
  if (layout == Layout::gnhwc) axes.push_back({Dim::group, p.groups});
  axes.push_back({Dim::n, p.n});
  if (layout == Layout::nchw) axes.push_back({Dim::channel, channels});
  append(is_input ? &Axis::in : &Axis::out);
  if (layout != Layout::nchw)
    axes.push_back({Dim::channel, channels / (layout == Layout::gnhwc ? p.groups : 1)});
  if (has_taps) append(&Axis::filter);
  return axes;
}

std::vector<Tensor> tensors_of(const Problem& p) {
  std::vector<Tensor> tensors;
  const auto add = [&](std::string name, Role role, Like like, const Tensor* given) -> Tensor& {
    Tensor tensor{.name = std::move(name), .role = role, .like = like, .axes = axes_of(p, like)};
    if (like == Like::input || like == Like::gradient) tensor.type = p.types().input;
    if (like == Like::weights) tensor.type = p.weight_type();
    if (like == Like::output || like == Like::weight_gradient || like == Like::bias_gradient)
      tensor.type = p.output().type;
    if (role != Role::constant) tensor.layout = layout_of(p, like);
    if (given != nullptr) tensor.view = given->view;
    tensor.settle();
    return tensors.emplace_back(std::move(tensor));
  };
  const auto add_operands = [&](const std::vector<StageStep>& steps) {
    for (const StageStep& step : steps) {
      const std::string name = operand_name(step);
      if (name.empty()) continue;
      const Like like = declaration_of(step.key).operand;
      const Role role = like == Like::input || like == Like::output ? Role::input : Role::constant;
      Tensor& tensor = add(name, role, like, p.operand_of(step.key));
      tensor.step = step.key;
      if (step.by_item) tensor.axes.insert(tensor.axes.begin(), {Dim::n, p.n, p.c});
    }
  };
  add("input", Role::input, Like::input, &p.input());
  add_operands(p.before);
  if (p.has_weights()) add("weights", Role::constant, Like::weights, nullptr);
  for (const QuantKey key : all_quant_keys) {
    if (!p.has(key)) continue;
    Tensor& tensor = add(std::string(name_of(key)), Role::constant, Like::quantization, nullptr);
    tensor.quantizer = key;
    if (p.grain(key) == Grain::channel) tensor.axes[0].extent = p.k;
  }
  add_operands(p.after);
  if (p.moment_groups > 0) add("moments", Role::output, Like::moments, nullptr);
  if (p.op == Op::wgrad) add("gradient", Role::input, Like::gradient, nullptr);
  if (p.bias_gradients() > 0) add("bias_gradient", Role::output, Like::bias_gradient, nullptr);
  add("output", Role::output, p.op == Op::wgrad ? Like::weight_gradient : Like::output, &p.output());
  return tensors;
}

std::vector<int64_t> shape_of(const Problem& p, Like like) {
  return Tensor{.axes = axes_of(p, like)}.shape();
}

template <class Range, class Value, class Field>
auto* find_in(const Range& range, const Value& value, Field field) {
  const auto found = std::ranges::find_if(range, [&](const auto& item) { return item.*field == value; });
  return found == range.end() ? nullptr : &*found;
}

}  // namespace

std::string operand_name(const StageStep& step) {
  const StepDeclaration declared = declaration_of(step.key);
  if (declared.effect != Effect::activation) return declared.key;
  const char* const vector = traits_of(step.act.kind).vector;
  return vector == nullptr ? "" : std::string(declared.is_before ? "in_" : "") + vector;
}

std::vector<StageStep> steps_with_operands() {
  std::vector<StageStep> steps;
  for (int key = 0; key < step_key_count; ++key) {
    for (int act = 0; act < activation_count; ++act) {
      const StageStep step{static_cast<StepKey>(key), {static_cast<Act>(act)}};
      const std::string name = operand_name(step);
      if (!name.empty() && std::ranges::count(steps, name, operand_name) == 0) steps.push_back(step);
    }
  }
  return steps;
}

const StageStep* Stage::step(StepKey key) const {
  return find_in(declaration_of(key).is_before ? before : after, key, &StageStep::key);
}

void Stage::set(const StageStep& wanted, bool present) {
  const StepDeclaration declared = declaration_of(wanted.key);
  std::vector<StageStep>& steps = declared.is_before ? before : after;
  std::erase_if(steps, [&](const StageStep& other) { return other.key == wanted.key; });
  if (!present || (declared.effect == Effect::activation && wanted.act.kind == Act::none)) return;
  steps.insert(std::ranges::upper_bound(steps, wanted.key, {}, &StageStep::key), wanted);
}

int Stage::residuals() const {
  return static_cast<int>(std::ranges::count(
      after, Like::output, [](const StageStep& step) { return declaration_of(step.key).operand; }));
}

bool Stage::varies_by_item() const { return std::ranges::any_of(before, &StageStep::by_item); }

const Tensor* Problem::find(std::string_view name) const { return find_in(tensors, name, &Tensor::name); }
const Tensor* Problem::operand_of(StepKey key) const { return find_in(tensors, key, &Tensor::step); }
const Tensor* Problem::second_output() const {
  const Tensor* first = find_in(tensors, Role::output, &Tensor::role);
  return first == &output() ? nullptr : first;
}
int Problem::count(Like like) const {
  return static_cast<int>(std::ranges::count(tensors, like, &Tensor::like));
}
bool Problem::has_views() const { return std::ranges::any_of(tensors, &Tensor::is_view); }
LayerTypes Problem::types() const {
  return {arithmetic, own_input_type.value_or(factor_type()), weight_type(), output().type, grains};
}
bool Problem::is_quantized() const {
  return is_8_bit(factor_type()) || own_input_type || own_weight_type || !is_float(output().type) ||
         grains != Grains{};
}

Problem canonical(Problem p) {
  if (p.is_chain()) return canonical_chain(std::move(p));
  if (p.rank < 1 || p.rank > 3) {
    throw InputError(fmt::format("the layer has {} spatial axes. Give `in` one to three extents.", p.rank));
  }
  check_channels(p);
  for (int a = 0; a < 3; ++a) {
    Axis& axis = p.axes[a];
    if (a < 3 - p.rank) axis = Axis{};
    check_axis(p, axis);
    if (axis.filter == 1) axis.dilation = 1;
    p.is_transposed() ? settle_transposed(axis) : settle_forward(axis);
  }
  settle_pad_mode(p);
  p.upsamples = p.upsamples && p.op == Op::deconv;
  p.shuffles = p.shuffles && p.op == Op::deconv;
  for (std::optional<DType>* own : {&p.own_input_type, &p.own_weight_type}) {
    if (*own == p.factor_type()) own->reset();
  }
  if (p.is_quantized()) check_quantized(p);
  if (p.has_epsilon()) check_norm(p);
  if (p.op == Op::norm_stats) settle_norm_stats(p);
  if (p.op == Op::wgrad) settle_wgrad(p);
  if (p.op != Op::wgrad && p.bias_from != BiasFrom::none)
    throw InputError(fmt::format("bias_from is for wgrad. Leave it out of {}.", name_of(p.op)));
  // A reduce op's input has one order, and the groups of bias_act show only in gnhwc.
  if (p.is_reduce()) p.input().layout = p.output().layout;
  if (p.op == Op::bias_act && p.input().layout != Layout::gnhwc && p.output().layout != Layout::gnhwc)
    p.groups = 1;
  for (std::vector<StageStep>* steps : {&p.before, &p.after}) {
    for (StageStep& step : *steps) settle_activation(step.act);
  }
  p.tensors = tensors_of(p);
  if (p.count(Like::input_channels) > 0 && !p.input().is_nested()) {
    throw InputError(
        fmt::format("a value for each input channel needs an input whose axes each lie within a step of the "
                    "one before, but its strides are {}. Copy the input.",
                    fmt::join(p.input().strides(), "x")));
  }
  return p;
}

void fit_output(Axis& axis, bool transposed, int64_t out) {
  const int64_t stepped = transposed ? axis.in : out, reached = transposed ? out : axis.in;
  axis.pad_after = (stepped - 1) * axis.stride + axis.span() - reached - axis.pad;
  axis.out_pad = 0;
}

Axis upsampled_as_deconv(const Axis& conv, int64_t factor) {
  return {.in = conv.in,
          .filter = conv.filter + factor - 1,
          .stride = factor,
          .pad = conv.filter - 1 - conv.pad,
          .pad_after = conv.filter - 1 - conv.pad_after};
}

Axis shuffled_as_deconv(const Axis& conv, int64_t factor) {
  return {.in = conv.in,
          .filter = conv.filter * factor,
          .stride = factor,
          .pad = (conv.filter - 1 - conv.pad) * factor,
          .pad_after = (conv.filter - 1 - conv.pad_after) * factor};
}

Stage as_written(Stage stage) {
  if (!stage.is_written_as_conv()) return stage;
  stage.op = Op::conv;
  stage.k = stage.written_k();
  for (Axis& axis : stage.axes) {
    const int64_t unit = stage.shuffles ? axis.stride : 1;
    const int64_t filter = stage.shuffles ? axis.filter / unit : axis.filter - axis.stride + 1;
    axis = {.in = axis.in,
            .filter = filter,
            .pad = filter - 1 - axis.pad / unit,
            .pad_after = filter - 1 + (axis.out_pad - axis.pad_after) / unit,
            .out = axis.out / unit};
  }
  stage.upsamples = stage.shuffles = false;
  return stage;
}

Problem resized(Problem problem, int64_t n, const std::array<int64_t, 3>& in) {
  const std::vector<Tensor> views = problem.has_views() ? problem.tensors : std::vector<Tensor>();
  problem.n = n;
  for (int a = 0; a < 3; ++a) problem.axes[a].in = in[a];
  for (Tensor& tensor : problem.tensors) tensor.view.strides.clear();
  problem = canonical(std::move(problem));
  for (std::size_t t = 0; t < views.size(); ++t) problem.tensors[t].set_gaps(views[t].gaps());
  return problem;
}

Problem with_prepared_input(Problem problem) {
  problem.before.clear();
  problem.own_input_type.reset();
  if (problem.output().type == DType::i32)
    problem.grain(QuantKey::x_scale) = Grain::none;  // it only quantised
  problem.input().layout = Layout::nhwc;
  problem.input().view = {};
  if (std::exchange(problem.pad_mode, PadMode::zeros) != PadMode::zeros) {
    for (Axis& axis : problem.axes) axis.in = axis.reach(), axis.pad = axis.pad_after = 0;
  }
  return canonical(std::move(problem));
}

std::vector<int64_t> input_shape(const Problem& p) { return shape_of(p, Like::input); }
std::vector<int64_t> output_shape(const Problem& p) {
  return shape_of(p, p.op == Op::wgrad ? Like::weight_gradient : Like::output);
}
std::vector<int64_t> weight_shape(const Problem& p) {
  return p.has_weights() ? shape_of(p, Like::weights) : std::vector<int64_t>();
}

int64_t terms_per_output(const Problem& p) {
  if (p.is_chain()) return terms_per_output(std::ranges::max(p.stages, {}, terms_per_output));
  if (p.op == Op::wgrad) return p.n * p.out_pixels();
  int64_t terms = p.has_weights() ? p.c_per_group() : 1;
  for (const Axis& axis : p.axes) {
    // In a transposed layer, the taps that meet in one output are this far apart.
    const int64_t period = p.is_transposed() ? axis.stride / std::gcd(axis.stride, axis.dilation) : 1;
    terms *= p.pad_mode != PadMode::zeros ? axis.filter : std::min(ceil_div(axis.filter, period), axis.in);
  }
  return terms;
}

int64_t compulsory_bytes(const Problem& p) {
  int64_t bytes = 0;
  for (const Tensor& tensor : p.tensors) {
    // The vectors of steps are too small to count.
    if (tensor.has_pixels() || tensor.like == Like::weights || tensor.like == Like::weight_gradient)
      bytes += tensor.distinct_elements() * size_of(tensor.type);
  }
  return bytes;
}

double share_of_input_planes(const Problem& p) {
  if ((p.op != Op::conv && p.op != Op::wgrad) || p.pad_mode != PadMode::zeros) return 1;
  const Axis& d = p.d();
  double met = 0;
  for (int64_t tap = 0; tap < d.filter; ++tap) {
    const int64_t start = tap * d.dilation - d.pad;
    const auto outputs_below = [&](int64_t plane) {
      return std::min(ceil_div(std::max<int64_t>(plane - start, 0), d.stride), d.out);
    };
    met += static_cast<double>(outputs_below(d.in) - outputs_below(0));
  }
  return met / static_cast<double>(d.filter * d.out);
}

double flops(const Problem& p) {
  if (p.is_chain()) return std::transform_reduce(p.stages.begin(), p.stages.end(), 0.0, std::plus(), flops);
  const int64_t pixels = p.n * (p.is_transposed() ? p.in_pixels() : p.out_pixels());
  return 2.0 * static_cast<double>(pixels) * static_cast<double>(p.weight_elements()) *
         share_of_input_planes(p);
}

std::array<int64_t, 3> weight_strides(const Problem& p, WeightLayout layout) {
  const int64_t a = p.has_transposed_weights() ? p.c : p.written_k();
  const int64_t b = p.has_transposed_weights() ? p.k_per_group() : p.c_per_group();
  const int64_t taps = p.is_written_as_conv() ? as_written(p).taps() : p.taps();
  if (layout == WeightLayout::krsc) return {taps * b, 1, b};
  if (layout == WeightLayout::rsck) return {1, a, a * b};
  return {b * taps, taps, 1};
}

Geometry geometry_of(const Problem& p) {
  Geometry g{p.op, p.input().layout, p.output().layout, p.n, p.c, p.k, p.groups};
  g.pad_mode = p.pad_mode;
  for (int a = 0; a < 3; ++a) {
    const Axis& axis = p.axes[a];
    g.in[a] = axis.in, g.out[a] = axis.out, g.filter[a] = axis.filter;
    g.stride[a] = axis.stride, g.dilation[a] = axis.dilation, g.pad[a] = axis.pad;
  }
  return g;
}

}  // namespace convtune
