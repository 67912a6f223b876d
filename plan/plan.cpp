#include "plan/plan.h"

#include <algorithm>

#include "base/error.h"
#include "ops/spec.h"

namespace convtune {

std::vector<StepKey> all_step_keys() {
  std::vector<StepKey> keys(step_key_count);
  for (int key = 0; key < step_key_count; ++key) keys[key] = static_cast<StepKey>(key);
  return keys;
}

void reroute(Step& step, Slot replaced, const BufferRef& buffer) {
  const auto move = [&](BufferRef& ref) {
    if (ref.slot == replaced) ref = {buffer.slot, buffer.offset_bytes + ref.offset_bytes};
  };
  const auto move_in = [&](Routing& routing) {
    move(replaced == Slot::input ? routing.input : routing.output);
  };
  if (auto* call = std::get_if<LibraryStep>(&step)) return move_in(call->routing);
  for (Argument& argument : std::get<KernelStep>(step).arguments) {
    if (auto* routing = std::get_if<Routing>(&argument)) move_in(*routing);
    if (auto* ref = std::get_if<BufferRef>(&argument)) move(*ref);
    if (auto* map = std::get_if<InputMap>(&argument)) move(map->buffer);
  }
}

void compile_modules(Plan& plan, const FileSet& files) {
  for (KernelModule& module : plan.modules) {
    if (module.source_hash.empty()) module.source_hash = source_hash(module.source.path, files);
    if (module.binary.empty()) module.binary = compile(make_job(module.source, files, plan.architecture));
  }
}

ExtentValues extent_values(const Problem& p) {
  const auto spread = [&](Like side) {
    int64_t most = 1;
    for (const Tensor& tensor : p.tensors) {
      if (tensor.like == side) most = std::max(most, ceil_div(tensor.span(), tensor.elements()));
    }
    return most;
  };
  return {p.n,
          p.d().in,
          p.h().in,
          p.w().in,
          p.d().out,
          p.h().out,
          p.w().out,
          spread(Like::input),
          spread(Like::output)};
}

OuterStrides outer_strides(const Tensor& tensor) {
  if (!tensor.has_pixels()) return {};
  return {tensor.axes[0].dim == Dim::group ? tensor.stride(Dim::group) : 0, tensor.stride(Dim::n),
          tensor.stride(Dim::d), tensor.stride(Dim::h), tensor.stride(Dim::channel)};
}

bool is_strided_data_gradient(const Problem& p) {
  return p.op == Op::deconv && !p.upsamples && !p.shuffles && !p.has_views() &&
         std::ranges::any_of(p.axes, [](const Axis& axis) { return axis.stride > 1; }) &&
         std::ranges::all_of(p.axes,
                             [](const Axis& axis) { return 0 <= axis.rest() && axis.rest() < axis.stride; });
}

bool is_other_size_of(const Problem& layer, const Problem& tuned, bool any_rest) {
  if (any_rest && is_strided_data_gradient(layer) && is_strided_data_gradient(tuned))
    return family_key(layer) == family_key(tuned);
  const auto ends_alike = [&](const Axis& axis, const Axis& verified) {
    if (tuned.is_transposed())
      return axis.pad_after == verified.pad_after && axis.out_pad == verified.out_pad;
    // One far-side pad must spell both, and `layer` may read no more padding than was verified.
    return axis.least_far_pad() > verified.least_far_pad() - verified.stride &&
           axis.least_far_pad() <= verified.pad_after;
  };
  return family_key(layer) == family_key(tuned) && std::ranges::equal(layer.axes, tuned.axes, ends_alike);
}

bool serves(const Plan& plan, const Problem& problem) {
  const bool fits =
      plan.spec == to_spec(problem) ||
      (plan.size_generic && is_other_size_of(problem, parse_spec(plan.spec), plan.serves_any_rest));
  const auto holds = [&](const Expr& guard) { return guard.evaluate(extent_values(problem)) != 0; };
  try {
    return fits && std::all_of(plan.guards.begin(), plan.guards.end(), holds);
  } catch (const BuildError&) {
    return false;  // sizes at which a guard overflows are beyond what it allows
  }
}

}  // namespace convtune
