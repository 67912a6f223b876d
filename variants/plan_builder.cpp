#include "variants/plan_builder.h"

#include <cxxabi.h>

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <cstring>
#include <memory>

#include "base/error.h"
#include "ops/spec.h"

namespace convtune {
namespace {

// Half the range of an int: the rest is room for tiles that overhang a tensor.
constexpr int64_t narrow_index_limit = int64_t{1} << 30;
constexpr int packing_threads = 256;  // as in variants/common/weights.cuh

// The largest offsets that a kernel forms, padding included.
std::array<Expr, 2> reaches(const Problem& p, const Extents& e) {
  Expr input = e.n * p.c * (p.is_reduce() ? p.taps() : 1);
  Expr output = e.n * p.k;
  for (int a = 0; a < 3; ++a) {
    const Axis& axis = p.axes[a];
    const Expr halo = axis.span() - 1 + std::abs(axis.pad);
    input = input * (p.is_transposed() ? e.in[a] : max(e.in[a], (e.out[a] - 1) * axis.stride + halo));
    output = output * (p.is_transposed() ? max(e.out[a], (e.in[a] - 1) * axis.stride + halo) : e.out[a]);
  }
  return {input * e.in_spread, output * e.out_spread};
}

Extents extents_for(const Problem& p, Sizing sizing) {
  const ExtentValues values = extent_values(p);
  const auto extent = [&](int number, bool varies) {
    return sizing == Sizing::generic && varies ? Expr(static_cast<Extent>(number)) : Expr(values[number]);
  };
  Extents extents{
      .n = extent(0, true), .in_spread = extent(7, p.has_views()), .out_spread = extent(8, p.has_views())};
  for (int a = 0; a < 3; ++a) {
    extents.in[a] = extent(1 + a, a >= 3 - p.rank);
    extents.out[a] = extent(4 + a, a >= 3 - p.rank);
  }
  return extents;
}

void describe_views(const Problem& p, bool generic, LayerSpec& spec) {
  spec.has_views = p.has_views();
  spec.input_slots = spec.output_slots = 1;
  for (const Tensor& tensor : p.tensors) {
    if (!tensor.has_pixels()) continue;
    const bool is_input = tensor.like == Like::input;
    ViewSpec view{};
    if (generic ? tensor.is_view() : !tensor.is_dense())
      view = {true, tensor.stride(Dim::w), generic ? OuterStrides{} : outer_strides(tensor)};
    if (!tensor.step) {
      (is_input ? spec.input : spec.output) = view;
      continue;
    }
    StepSpec& step = spec.steps[static_cast<int>(*tensor.step)];
    const Tensor& like = is_input ? p.input() : p.output();
    step.operand = view;
    if (generic ? tensor.is_view() || like.is_view() : tensor.view.strides != like.view.strides)
      step.slot = (is_input ? spec.input_slots : spec.output_slots)++;
  }
}

}  // namespace

LayerSpec layer_spec(const Target& target) {
  const Problem& p = target.problem;
  const bool generic = target.sizing == Sizing::generic;
  const auto code = [](auto value) { return static_cast<int64_t>(value); };
  const auto of_axes = [&](int64_t Axis::*field) {
    return Triple<int64_t>{p.d().*field, p.h().*field, p.w().*field};
  };
  LayerSpec spec{.op = code(p.op),
                 .rank = p.rank,
                 .size_generic = generic,
                 .wide_index = needs_wide_index(p),
                 .n = generic ? 0 : p.n,
                 .c = p.c,
                 .k = p.k,
                 .groups = p.groups,
                 .moment_groups = p.moment_groups,
                 .in = generic ? Triple<int64_t>{} : of_axes(&Axis::in),
                 .out = generic ? Triple<int64_t>{} : of_axes(&Axis::out),
                 .filter = of_axes(&Axis::filter),
                 .stride = of_axes(&Axis::stride),
                 .dilation = of_axes(&Axis::dilation),
                 .pad = of_axes(&Axis::pad),
                 .arithmetic = code(p.arithmetic),
                 .in_type = code(p.input().type),
                 .weight_type = code(p.weight_type()),
                 .out_type = code(p.output().type),
                 .layout = code(p.input().layout),
                 .out_layout = code(p.output().layout),
                 .pad_mode = code(p.pad_mode),
                 .in_norm = code(p.in_norm),
                 .plain_input = p.has_plain_input(),
                 .upsamples = p.upsamples,
                 .shuffles = p.shuffles,
                 .is_mirrored = target.is_mirrored,
                 .has_one_scale = target.has_one_scale,
                 .has_quantizers = p.grains != Grains{},
                 .epsilon_bits = std::bit_cast<std::uint32_t>(p.epsilon)};
  for (int key = 0; key < step_key_count; ++key) {
    if (const StageStep* step = p.step(static_cast<StepKey>(key)))
      spec.steps[key] = {true, code(step->act.kind), std::bit_cast<std::uint32_t>(step->number()),
                         step->by_item};
  }
  std::ranges::transform(p.grains, spec.grains, code);
  describe_views(p, generic, spec);
  return spec;
}

bool needs_wide_index(const Problem& problem) {
  try {
    const auto [input, output] = reaches(problem, extents_for(problem, Sizing::fixed));
    return std::max({*input.constant(), *output.constant(), problem.weight_elements()}) > narrow_index_limit;
  } catch (const BuildError&) {
    return true;  // the reach overflows even 64 bits
  }
}

PlanBuilder::PlanBuilder(const Target& target, Config config)
    : target_(target), config_(std::move(config)), extents_(extents_for(target.problem, target.sizing)) {
  plan_.spec = to_spec(target.problem);
  plan_.architecture = target.device.architecture();
  plan_.size_generic = target.sizing == Sizing::generic;
  if (plan_.size_generic && !needs_wide_index(target.problem)) {
    for (const Expr& reach : reaches(target.problem, extents_)) require(reach <= narrow_index_limit);
  }
  if (target.in_row_factor() > 1) require(equals(extents_.in[2] % target.in_row_factor(), 0));
  if (target.out_row_factor() > 1) require(equals(extents_.out[2] % target.out_row_factor(), 0));
}

void PlanBuilder::use_kernel_file(const std::string& path, const std::map<std::string, int64_t>& derived) {
  KernelSource source{.path = path};
  for (const auto& [name, value] : derived) source.constants["derived." + name] = value;
  for (const auto& [name, value] : config_) {
    if (const auto* number = std::get_if<int64_t>(&value)) source.constants["config." + name] = *number;
  }
  plan_.modules.push_back({.source = std::move(source)});
  const LayerSpec spec = layer_spec(target_);
  add_struct(typeid(spec), &spec, sizeof(spec));
}

void PlanBuilder::add_struct(const std::type_info& type, const void* fields, std::size_t bytes) {
  const std::unique_ptr<char, void (*)(void*)> qualified(
      abi::__cxa_demangle(type.name(), nullptr, nullptr, nullptr), std::free);
  const std::string name = qualified.get();
  std::vector<int64_t>& values = plan_.modules.back().source.structs[name.substr(name.rfind(':') + 1)];
  values.resize(ceil_div(bytes, sizeof(int64_t)));
  std::memcpy(values.data(), fields, bytes);
}

void PlanBuilder::launch(const std::string& entry, const Launch& launch) {
  plan_.steps.emplace_back(KernelStep{.module = static_cast<int>(plan_.modules.size()) - 1,
                                      .entry = entry,
                                      .grid = {launch.blocks, 1, 1},
                                      .block = {launch.threads, 1, 1},
                                      .shared_bytes = launch.shared_bytes,
                                      .cluster = launch.cluster,
                                      .overlaps = launch.overlaps,
                                      .arguments = launch.arguments});
}

void PlanBuilder::pack_weights(const std::string& entry, int64_t packed_bytes) {
  const int64_t blocks =
      std::min<int64_t>(ceil_div(packed_bytes, 4 * packing_threads), 8 * target_.device.sm_count);
  plan_.packed_weight_bytes = packed_bytes;
  plan_.pack_steps.push_back(
      {.module = static_cast<int>(plan_.modules.size()) - 1,
       .entry = entry,
       .grid = {blocks, 1, 1},
       .block = {packing_threads, 1, 1},
       .arguments = {Routing{.weights = {Slot::source_weights}, .output = {Slot::packed_weights}}}});
}

void PlanBuilder::pack_stage(const std::string& entry, int stage, int64_t start, int64_t packed_bytes) {
  pack_weights(entry, packed_bytes);
  plan_.pack_steps.back().arguments = {
      Routing{.weights = {Slot::source_weights}, .output = {Slot::packed_weights, start}, .stage = stage},
      Integers{stage}};
  plan_.packed_weight_bytes += start;
}

void PlanBuilder::call_library(LibraryStep step) { plan_.steps.emplace_back(std::move(step)); }

void PlanBuilder::append(const Plan& plan, const BufferRef& input) {
  if (plan.packed_weight_bytes != 0 || plan.workspace_bytes.constant() != 0) {
    throw BuildError("a Plan with weights or workspace cannot be appended to another");
  }
  const auto first_module = static_cast<int>(plan_.modules.size());
  plan_.modules.insert(plan_.modules.end(), plan.modules.begin(), plan.modules.end());
  for (Step step : plan.steps) {
    if (auto* kernel = std::get_if<KernelStep>(&step)) kernel->module += first_module;
    reroute(step, Slot::input, input);
    plan_.steps.push_back(std::move(step));
  }
  plan_.guards.insert(plan_.guards.end(), plan.guards.begin(), plan.guards.end());
  plan_.alignment = std::max(plan_.alignment, plan.alignment);
}

BufferRef PlanBuilder::reserve_workspace(const Expr& bytes) {
  BufferRef reserved{Slot::workspace, round_up(plan_.workspace_bytes, Expr(workspace_alignment))};
  plan_.workspace_bytes = reserved.offset_bytes + bytes;
  return reserved;
}

void PlanBuilder::require(const Expr& condition) {
  if (condition.constant().value_or(0) == 0) plan_.guards.push_back(condition);
}

}  // namespace convtune
