#include "plan/adapter/adapter.h"

#include <algorithm>
#include <bit>
#include <type_traits>

#include "ops/spec.h"
#include "plan/adapter/walk.h"

namespace convtune {
namespace {

// A few waves of blocks, so that the last one, which leaves SMs idle, is short.
constexpr int64_t blocks_per_sm = 32;

// An axis of the layer's input or output, with its stride in each of several tensors.
struct SharedAxis {
  int64_t extent;
  std::vector<int64_t> strides;
};

// Every layout has these, if groups are counted apart from their channels.
constexpr std::array<Dim, most_walk_axes> walked_dims{Dim::group, Dim::channel, Dim::n,
                                                      Dim::d,     Dim::h,       Dim::w};

// Those of extent 1 are left out, and those that are one in all the tensors are merged, which saves the
// kernel a division each. The first tensor's fastest comes first.
std::vector<SharedAxis> shared_axes(const Problem& layer, const std::vector<Tensor>& tensors) {
  const bool is_input = tensors[0].like == Like::input;
  const int64_t per_group = is_input ? layer.c_per_group() : layer.k_per_group();
  const auto size = [&](const Axis& axis) { return is_input ? axis.in : axis.out; };
  const std::array extents{layer.groups,    per_group,       layer.n,
                           size(layer.d()), size(layer.h()), size(layer.w())};
  const auto stride = [&](const Tensor& tensor, Dim dim) -> int64_t {
    if (dim == Dim::group && tensor.axes[0].dim != dim) return per_group * tensor.stride(Dim::channel);
    const bool has_axis = tensor.has_pixels() || dim == Dim::channel || dim == tensor.axes[0].dim;
    return has_axis ? tensor.stride(dim) : 0;
  };
  std::vector<SharedAxis> axes, merged;
  for (int a = 0; a < most_walk_axes; ++a) {
    if (extents[a] == 1) continue;
    SharedAxis& axis = axes.emplace_back(SharedAxis{extents[a]});
    for (const Tensor& tensor : tensors) axis.strides.push_back(stride(tensor, walked_dims[a]));
  }
  std::ranges::sort(axes, {}, &SharedAxis::strides);
  for (const SharedAxis& axis : axes) {
    const auto follows = [&](int64_t slower, int64_t faster) {
      return slower == merged.back().extent * faster;
    };
    if (!merged.empty() && std::ranges::equal(axis.strides, merged.back().strides, follows)) {
      merged.back().extent *= axis.extent;
    } else {
      merged.push_back(axis);
    }
  }
  return merged;
}

// Padding would give equal Plans different hashes.
static_assert(std::has_unique_object_representations_v<SumsOrigin>);

template <class Struct>
Integers integers_of(const Struct& value) {
  const auto words = std::bit_cast<std::array<int64_t, sizeof(Struct) / 8>>(value);
  return {words.begin(), words.end()};
}

Expr blocks_for(int64_t threads, const DeviceInfo& device) {
  return std::min(ceil_div(threads, adapter_threads), blocks_per_sm * device.sm_count);
}

class Adapter {
 public:
  Adapter(Plan& plan, const Problem& layer, const DeviceInfo& device)
      : plan_(plan), layer_(layer), device_(device) {}

  // Whether the call can use the caller's tensor for its own.
  bool can_use(const Tensor& callers, const Tensor& own) const {
    const auto agrees = [](const SharedAxis& axis) { return axis.strides[0] == axis.strides[1]; };
    return callers.type == own.type &&
           std::min<int64_t>(plan_.alignment, callers.view.alignment) >= own.view.alignment &&
           std::ranges::all_of(shared_axes(layer_, {own, callers}), agrees);
  }

  BufferRef reserve(const Tensor& tensor) {
    const BufferRef reserved{Slot::workspace, plan_.workspace_bytes};
    plan_.workspace_bytes = plan_.workspace_bytes + round_up(tensor.span_bytes(), workspace_alignment);
    return reserved;
  }

  // From `source` to `routing.output`. With a `call`, the source holds its sums, of `routing.input`.
  void add_walk(const std::vector<StageStep>& steps, const Tensor& from, const BufferRef& source,
                const Tensor& to, const Routing& routing, const BareCall* call) {
    Walk walk{.count = to.elements(), .value_type = call != nullptr ? to.type : from.type};
    SumsOrigin origin{};
    std::vector<Tensor> tensors{to, from};
    std::vector<WalkedTensor*> walked{&walk.destination, &walk.source};
    for (const StageStep& step : steps) {
      WalkedStep& taken = walk.steps[walk.step_count++] = {
          step.key, declaration_of(step.key).effect, {step.act.kind, step.number()}};
      if (const Tensor* operand = layer_.operand_of(step.key)) {
        tensors.push_back(*operand);
        walked.push_back(&taken.operand);
      }
    }
    const std::size_t in_memory = tensors.size();
    if (call != nullptr) {
      origin.geometry = geometry_of(call->problem);
      std::ranges::copy(weight_strides(call->problem, call->weight_layout), origin.weight_strides);
      const Tensor& input = call->problem.input();
      std::ranges::reverse_copy(input.shape(), origin.input_extents);
      std::ranges::reverse_copy(input.strides(), origin.input_strides);
      Tensor& numbers = tensors.emplace_back(from);
      numbers.view = {};
      numbers.type = input.type;
      numbers.settle();
      walked.push_back(&origin.numbers);
    }

    const std::vector<SharedAxis> axes = shared_axes(layer_, tensors);
    walk.rank = std::ssize(axes);
    std::ranges::transform(axes, walk.extents, &SharedAxis::extent);
    bool vectors = walk.rank > 0 && walk.extents[0] % adapter_vector == 0 && axes[0].strides[0] == 1 &&
                   plan_.alignment >= widest_vector_bytes;
    for (std::size_t t = 0; t < tensors.size(); ++t) {
      *walked[t] = {tensors[t].type, 1};
      std::ranges::transform(axes, walked[t]->strides,
                             [&](const SharedAxis& axis) { return axis.strides[t]; });
      vectors = vectors && (t >= in_memory || holds_vectors(tensors[t], *walked[t]));
    }
    plan_.steps.emplace_back(
        KernelStep{.module = module(),
                   .entry = vectors ? "adapt_vectors" : "adapt_elements",
                   .grid = {blocks_for(walk.count / (vectors ? adapter_vector : 1), device_), 1, 1},
                   .block = {adapter_threads, 1, 1},
                   .overlaps = true,
                   .arguments = {source, routing, integers_of(walk), integers_of(origin)}});
  }

 private:
  static bool holds_vectors(const Tensor& tensor, const WalkedTensor& walked) {
    const auto is_aligned = [&](int64_t stride) {
      return stride * size_of(tensor.type) % widest_vector_bytes == 0;
    };
    return walked.strides[0] == 0 ||
           (walked.strides[0] == 1 && tensor.view.alignment == widest_vector_bytes &&
            std::all_of(walked.strides + 1, std::end(walked.strides), is_aligned));
  }

  int module() {
    if (plan_.modules.empty() || plan_.modules.back().source.path != adapter_kernel_path)
      plan_.modules.push_back({.source = {std::string(adapter_kernel_path)}});
    return static_cast<int>(plan_.modules.size()) - 1;
  }

  Plan& plan_;
  const Problem& layer_;
  const DeviceInfo& device_;
};

}  // namespace

Problem bare_convolution(const Problem& layer, Layout layout) {
  Problem bare{layer};
  bare.before = bare.after = {};
  bare.input().view = bare.output().view = {};
  bare.input().layout = bare.output().layout = layout;
  // Sums must not be rounded to a type other than the output's. A tf32 holds either 16-bit type exactly.
  if (size_of(layer.input().type) == 2 && layer.output().type != layer.input().type)
    bare.arithmetic = Arithmetic::tf32;
  bare.output().type = stored_as(bare.arithmetic);
  return canonical(bare);
}

void add_adapted_call(Plan& plan, const Problem& layer, BareCall call, const DeviceInfo& device) {
  Adapter adapter(plan, layer, device);
  const Tensor &input = call.problem.input(), &sums = call.problem.output();
  Routing& routing = call.step.routing;
  if (!layer.has_plain_input() || !adapter.can_use(layer.input(), input)) {
    routing.input = adapter.reserve(input);
    adapter.add_walk(layer.before, layer.input(), {Slot::input}, input, {.output = routing.input}, nullptr);
  }
  if (!adapter.can_use(layer.output(), sums)) routing.output = adapter.reserve(sums);
  plan.steps.emplace_back(call.step);
  plan.bare_steps = static_cast<int>(plan.steps.size());
  if (layer.has_epilogue() || routing.output.slot != Slot::output)
    adapter.add_walk(layer.after, sums, routing.output, layer.output(), {.input = routing.input}, &call);
}

Plan adapted_plan(const Problem& layer, const BareCall& call, int alignment, const DeviceInfo& device) {
  const int64_t count = layer.weight_elements();
  const DType packed_type = call.problem.input().type;
  Plan plan{.spec = to_spec(layer),
            .architecture = device.architecture(),
            .modules = {{.source = {std::string(adapter_kernel_path)}}},
            .packed_weight_bytes = count * size_of(packed_type),
            .alignment = alignment};
  const auto integer = [](auto value) { return Integers(1, static_cast<int64_t>(value)); };
  plan.pack_steps.push_back(
      {.entry = "adapt_weights",
       .grid = {blocks_for(count, device), 1, 1},
       .block = {adapter_threads, 1, 1},
       .overlaps = true,
       .arguments = {Routing{.weights = {Slot::source_weights}, .output = {Slot::packed_weights}},
                     integer(count), integer(weight_shape(layer)[1]), integer(layer.taps()),
                     integer(call.weight_layout == WeightLayout::kcrs), integer(layer.input().type),
                     integer(packed_type)}});
  add_adapted_call(plan, layer, call, device);
  return plan;
}

}  // namespace convtune
