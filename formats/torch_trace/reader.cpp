#include "formats/torch_trace/reader.h"

#include <fmt/core.h>

#include <algorithm>
#include <compare>
#include <optional>
#include <set>

#include "base/text.h"
#include "formats/common/messages.h"
#include "formats/common/words.h"
#include "formats/torch_trace/layout.h"
#include "ops/gradients.h"
#include "ops/spec.h"

namespace convtune {
namespace {

using Sizes = std::vector<int64_t>;

// aten::conv2d above it and aten::_convolution below it repeat the same call.
constexpr std::string_view convolution = "aten::convolution";
enum Argument { input, weight, bias, stride, padding, dilation, transposed, output_padding, groups };
constexpr std::size_t argument_count = groups + 1;
// It has the gradient before those arguments, and a mask of its results after them.
constexpr std::string_view backward = "aten::convolution_backward";

constexpr std::string_view how_to_record =
    "Record it with torch.profiler.profile(activities=[ProfilerActivity.CPU], record_shapes=True) in PyTorch "
    "2.1 or later.";

std::string_view text_of(const TraceInputs& inputs, Argument argument) {
  return inputs[argument].empty() ? std::string_view() : inputs[argument][0];
}

Sizes sizes_of(const std::vector<std::string>& items) {
  Sizes sizes;
  for (const std::string& item : items) sizes.push_back(parse_size("an extent", item));
  return sizes;
}

// "[2, 2]", or "[2]" for every axis.
int64_t axis_value(const TraceEvent& event, Argument argument, int axis, int rank) {
  const std::string_view list = text_of(event.values, argument);
  const bool is_list = list.starts_with('[') && list.ends_with(']');
  const auto items = split(is_list ? list.substr(1, list.size() - 2) : list, ',');
  if (items.size() != 1 && std::ssize(items) != rank) {
    throw InputError(fmt::format("{} does not fit a layer with {} axes.", excerpt(list), rank));
  }
  return parse_size("a parameter", trim(items[items.size() == 1 ? 0 : axis]));
}

TorchTensor tensor_of(const TraceEvent& event, Argument argument) {
  TorchTensor tensor{sizes_of(event.dims[argument]), {}};
  if (event.strides.size() != argument_count || event.strides[argument].size() != tensor.sizes.size())
    return tensor;
  for (const std::string& text : event.strides[argument]) {
    const auto step = parse_integer(text);
    if (!step) throw InputError(fmt::format("a stride is {}, not a whole number.", excerpt(text)));
    tensor.strides.push_back(*step);
  }
  return tensor;
}

std::optional<DType> type_of(std::string_view name) {
  if (name == "float") return DType::f32;
  if (name == "c10::Half") return DType::f16;
  if (name == "c10::BFloat16") return DType::bf16;
  return std::nullopt;
}

Problem to_problem(const TraceEvent& event, DType dtype) {
  const Sizes x = sizes_of(event.dims[input]), w = sizes_of(event.dims[weight]);
  if (x.size() < 3 || x.size() > 5 || w.size() != x.size()) {
    throw InputError(
        fmt::format("its input has {} axes and its weights {}, not 3 to 5 each.", x.size(), w.size()));
  }
  Problem p{{.op = text_of(event.values, transposed) == "True" ? Op::deconv : Op::conv,
             .rank = static_cast<int>(x.size()) - 2,
             .n = x[0],
             .c = x[1],
             .groups = parse_size("groups", text_of(event.values, groups)),
             .arithmetic = arithmetic_of(dtype)}};
  p.output().type = dtype;
  p.set({StepKey::bias}, !event.dims[bias].empty());
  p.k = p.is_transposed() ? w[1] * p.groups : w[0];
  if (p.c != (p.is_transposed() ? w[0] : w[1] * p.groups)) {
    throw InputError(fmt::format("its weights do not fit its {} input channels.", p.c));
  }
  for (int a = 0; a < p.rank; ++a) {
    const auto value = [&](Argument argument) { return axis_value(event, argument, a, p.rank); };
    p.axes[3 - p.rank + a] = {.in = x[2 + a],
                              .filter = w[2 + a],
                              .stride = value(stride),
                              .dilation = value(dilation),
                              .pad = value(padding),
                              .pad_after = value(padding),
                              .out_pad = p.is_transposed() ? value(output_padding) : 0};
  }
  p.input().layout = p.output().layout = torch_layout(tensor_of(event, input), tensor_of(event, weight));
  return canonical(p);
}

TraceEvent without_gradient(TraceEvent event) {
  for (TraceInputs* inputs : {&event.dims, &event.strides, &event.types, &event.values}) {
    if (inputs->size() == argument_count + 2) *inputs = {inputs->begin() + 1, inputs->end() - 1};
  }
  return event;
}

// `mask` is for the input, the weights and the bias, as in "[False, True, True]".
std::vector<Problem> gradients_of(Problem layer, std::string_view mask) {
  const auto wanted = split(mask, ',');
  if (wanted.size() != 3) throw InputError(fmt::format("its mask is {}, not three booleans.", excerpt(mask)));
  const auto wants = [&](int result) { return wanted[result].find("True") != std::string_view::npos; };
  layer.set({StepKey::bias}, wants(2));
  std::vector<Problem> gradients;
  if (wants(0)) gradients.push_back(data_gradient(layer));
  if (wants(1)) gradients.push_back(weight_gradient(layer));
  return gradients;
}

// Empty for an event that nobody would expect to be tuned, or that repeats another.
std::string_view untuned_kind(std::string_view name) {
  if (name.starts_with("quantized::conv")) return "quantised convolution";
  const bool is_pooling = name.ends_with("pool1d") || name.ends_with("pool2d") || name.ends_with("pool3d");
  return is_pooling && name.starts_with("aten::") && !name.starts_with("aten::_") ? "pooling" : "";
}

class TraceReader {
 public:
  void visit(const TraceEvent& event) {
    if (event.name == convolution) return visit_convolution(event);
    if (event.name == backward) {
      const bool has_mask = !event.values.empty() && !event.values.back().empty();
      return visit_convolution(without_gradient(event), has_mask ? event.values.back()[0] : "");
    }
    constexpr std::string_view step_prefix = "ProfilerStep#";
    // The CPU and the GPU each mark the same step.
    if (event.name.starts_with(step_prefix)) {
      steps_.insert(parse_integer(event.name.substr(step_prefix.size())).value_or(0));
    }
    const std::string_view kind = untuned_kind(event.name);
    kind.empty() ? void(++other_events_) : imported_.skip(std::string(kind));
  }

  Imported finish() && {
    if (convolutions_ == 0) {
      throw InputError(fmt::format("the trace has no call of {}. {}", convolution, how_to_record));
    }
    if (without_shapes_ == convolutions_) {
      throw InputError(fmt::format("the trace has {} convolutions, but not their shapes and parameters. {}",
                                   convolutions_, how_to_record));
    }
    if (without_shapes_ > 0) imported_.skip("convolution without shapes", without_shapes_);
    if (other_events_ > 0) imported_.skip("other event", other_events_);

    std::vector<Calls> ordered;
    ordered.reserve(calls_.size());
    for (const auto& [spec, calls] : calls_) ordered.push_back(calls);
    std::ranges::stable_sort(
        ordered, [](auto& a, auto& b) { return std::is_lt(std::strong_order(a.first_us, b.first_us)); });
    for (const Calls& calls : ordered)
      imported_.add({.count = per_step(calls.count), .problem = calls.problem});
    return std::move(imported_);
  }

 private:
  struct Calls {
    Problem problem;
    double first_us;
    int64_t count;
  };

  void visit_convolution(const TraceEvent& event, std::string_view mask = {}) {
    ++convolutions_;
    if (event.dims.size() != argument_count || event.types.size() != argument_count ||
        event.values.size() != argument_count) {
      ++without_shapes_;
      return;
    }
    if (event.strides.empty()) imported_.warn("the trace has no strides, so the layout is taken as nchw");
    const auto dtype = type_of(text_of(event.types, input));
    if (!dtype) {
      imported_.warn(
          fmt::format("convolutions of type {} cannot be tuned", excerpt(text_of(event.types, input))));
      return imported_.skip("convolution of another type");
    }
    try {
      const Problem layer = to_problem(event, *dtype);
      for (const Problem& problem : event.name == backward ? gradients_of(layer, mask) : std::vector{layer}) {
        Calls& calls = calls_.try_emplace(to_spec(problem), Calls{problem, event.time_us, 0}).first->second;
        calls.first_us = std::min(calls.first_us, event.time_us);
        ++calls.count;
      }
    } catch (const InputError& error) {
      imported_.warn(fmt::format("the convolution at ts={}: {}", event.time_us, error.what()));
      imported_.skip("malformed convolution");
    }
    check_layer_count(calls_.size());
  }

  int64_t per_step(int64_t count) {
    const int64_t steps = std::max<int64_t>(std::ssize(steps_), 1);
    if (count % steps != 0) {
      imported_.warn(
          fmt::format("the {} steps differ in their layers, so counts are means, rounded up", steps));
    }
    return ceil_div(count, steps);
  }

  Imported imported_;
  std::map<std::string, Calls> calls_;
  std::set<int64_t> steps_;
  int64_t convolutions_ = 0, without_shapes_ = 0, other_events_ = 0;
};

}  // namespace

bool is_trace(std::string_view head) {
  if (head.starts_with("\ufeff")) head.remove_prefix(3);
  head = trim(head);
  if (!head.starts_with('{') && !head.starts_with('[')) return false;
  return trim(head.substr(1)).find_first_of(head[0] == '{' ? "\"}" : "{[]") == 0;
}

Imported read_torch_trace(const ChunkSource& source) {
  TraceReader reader;
  for_each_trace_event(source, convolution, [&](const TraceEvent& event) { reader.visit(event); });
  return std::move(reader).finish();
}

}  // namespace convtune
