#include "runtime/operand_checks.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <numeric>

#include "runtime/aliasing.h"

namespace convtune {
namespace {

std::uintptr_t address_of(const void* pointer) { return reinterpret_cast<std::uintptr_t>(pointer); }

std::array<NamedOperand, 7> fields_of(const Operands& o) {
  return {{{"input", o.input},
           {"add", o.add},
           {"scale", o.scale},
           {"bias", o.bias},
           {"residual", o.residual},
           {"slopes", o.slopes},
           {"output", o.output}}};
}

// As the caller gives it.
std::string label(std::string_view name) {
  const bool is_field = std::ranges::count(fields_of({}), name, &NamedOperand::name) > 0;
  return fmt::format("{}{}", is_field ? "Operands::" : "the operand ", name);
}

[[noreturn]] void refuse_superfluous(const Handle::State& handle, std::string_view name) {
  std::vector<std::string_view> taken;
  for (const Tensor& tensor : handle.problem().tensors) {
    if (tensor.like != Like::weights) taken.push_back(tensor.name);
  }
  if (handle.problem().is_chain()) {
    refuse_to_run(handle, fmt::format("{} is set, but the chain takes {}. Give each by that name.",
                                      label(name), fmt::join(taken, ", ")));
  }
  const auto key = from_name<StepKey>(name);
  const bool is_switch =
      key ? declaration_of(*key).effect != Effect::activation : from_name<QuantKey>(name).has_value();
  refuse_to_run(
      handle,
      fmt::format(
          "{} is set, but the layer would ignore it: it takes {}. Leave it null, or resolve a spec with {}.",
          label(name), fmt::join(taken, ", "),
          is_switch ? fmt::format("{}=1", name) : "a step that reads it"));
}

void check_address(const Handle::State& handle, const Tensor& tensor, const void* pointer) {
  if (pointer == nullptr)
    refuse_to_run(handle, fmt::format("{} is null, but the layer needs it. Pass it.", label(tensor.name)));
  const std::uintptr_t address = address_of(pointer);
  // The spec's promise for a view holds in place of the caller's for all.
  auto of_view = static_cast<std::size_t>(tensor.view.alignment);
  // No later row of a vector for each item is better aligned, so the halves of norm_stats's output will do.
  if (tensor.axes[0].dim == Dim::n && !tensor.has_pixels())
    of_view = std::gcd(of_view, static_cast<std::size_t>(tensor.stride(Dim::n) * size_of(tensor.type)));
  if (tensor.quantizer && tensor.elements() == 1) of_view = sizeof(float);  // often one of many in an array
  const std::size_t promised =
      of_view < widest_vector_bytes ? std::min(of_view, handle.alignment) : handle.alignment;
  if ((address & (promised - 1)) == 0) return;
  const std::uintptr_t actual = address & (~address + 1);
  const bool can_be_view = tensor.has_pixels() && handle.problem().op != Op::wgrad &&
                           !handle.problem().is_chain() && actual < widest_vector_bytes;
  refuse_to_run(
      handle,
      fmt::format("{} is aligned to {} bytes, but the handle was resolved for {}. Align it, or resolve {}.",
                  label(tensor.name), actual, promised,
                  can_be_view ? fmt::format("a spec with {}_align={}", tensor.key_prefix(), actual)
                              : "with a lower ResolveOptions::alignment"));
}

// Whether running in place works depends on the kernel, and the next sweep may choose another.
void check_apart(const Handle::State& handle, const Bindings& bindings, const Workspace* workspace) {
  const auto refuse = [&](std::string_view written, int64_t bytes, const Tensor& other) {
    refuse_to_run(handle, fmt::format("{} ({} bytes) overlaps {} ({} bytes). Give the {} memory of its own.",
                                      written == "workspace" ? "Operands::workspace" : label(written), bytes,
                                      label(other.name), other.span_bytes(), written));
  };
  const Tensor& output = handle.problem().output();
  const Tensor* second = handle.problem().second_output();
  const int64_t scratch_bytes = handle.layer.workspace_bytes();
  for (const Tensor& other : handle.problem().tensors) {
    if (other.like == Like::weights) continue;
    const auto distance_from = [&](const void* start) {
      return static_cast<int64_t>(address_of(bindings.address_of(other)) - address_of(start));
    };
    if (&other != &output && may_alias(output, other, distance_from(bindings.output)))
      refuse("output", output.span_bytes(), other);
    if (second != nullptr && other.role != Role::output &&
        may_alias(*second, other, distance_from(bindings.second_output)))
      refuse(second->name, second->span_bytes(), other);
    if (scratch_bytes > 0 && distance_from(workspace->data()) < scratch_bytes &&
        -distance_from(workspace->data()) < other.span_bytes())
      refuse("workspace", scratch_bytes, other);
  }
}

void check_workspace(const Handle::State& handle, const Workspace* workspace) {
  const auto needed = static_cast<std::size_t>(handle.layer.workspace_bytes());
  if (needed == 0) return;
  const std::size_t given = workspace != nullptr && workspace->data() != nullptr ? workspace->bytes() : 0;
  if (given < needed) {
    refuse_to_run(handle, fmt::format("{} needs {} bytes of workspace but was given {}. Pass "
                                      "Handle::allocate_workspace(), or set max_workspace_bytes.",
                                      handle.choice.variant, needed, given));
  }
  if (address_of(workspace->data()) % workspace_alignment != 0) {
    refuse_to_run(handle, fmt::format("the workspace at {} is not aligned to {} bytes. Align it.",
                                      workspace->data(), workspace_alignment));
  }
}

}  // namespace

Bindings bindings_of(const Handle::State& handle, const Operands& operands) {
  Bindings bindings;
  const auto bind = [&](const NamedOperand& operand) {
    if (operand.data == nullptr) return;
    const Tensor* tensor = handle.problem().find(operand.name);
    if (tensor == nullptr || tensor->like == Like::weights) refuse_superfluous(handle, operand.name);
    if (bindings.address_of(*tensor) != nullptr)
      refuse_to_run(handle, fmt::format("{} is given twice. Give it once.", label(operand.name)));
    bindings.bind(*tensor, operand.data);
  };
  std::ranges::for_each(fields_of(operands), bind);
  std::ranges::for_each(operands.named, bind);
  return bindings;
}

void check_operands(const Handle::State& handle, const Bindings& bindings, const Workspace* workspace) {
  const Problem& p = handle.problem();
  for (const Tensor& tensor : p.tensors) {
    if (tensor.like != Like::weights) check_address(handle, tensor, bindings.address_of(tensor));
  }
  check_workspace(handle, workspace);
  check_apart(handle, bindings, workspace);
}

void refuse_to_run(const Handle::State& handle, const std::string& cause) {
  throw InputError(fmt::format("cannot run '{}': {}", handle.name, cause));
}

}  // namespace convtune
