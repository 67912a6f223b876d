#include "runtime/operand_checks.h"

#include <fmt/format.h>

namespace convtune {
namespace {

constexpr std::size_t workspace_alignment = 256;

std::uintptr_t address_of(const void* pointer) { return reinterpret_cast<std::uintptr_t>(pointer); }

[[noreturn]] void refuse_operand(const Handle::State& handle, const char* name, const char* key, bool needed,
                                 const void* pointer) {
  if (pointer == nullptr) {
    refuse_to_run(handle, fmt::format("Operands::{} is null, but the layer needs it. Pass it.", name));
  }
  if (!needed) {
    refuse_to_run(handle, fmt::format("Operands::{} is set, but the layer would ignore it. Leave it null, or "
                                      "resolve a spec with {}.",
                                      name, key));
  }
  const std::uintptr_t address = address_of(pointer);
  refuse_to_run(handle,
                fmt::format("Operands::{} is aligned to {} bytes, but the handle was resolved for {}. "
                            "Align it, or resolve with a lower ResolveOptions::alignment.",
                            name, address & (~address + 1), handle.alignment));
}

void check_addresses(const Handle::State& handle, const Operands& operands) {
  const Problem& p = handle.problem();
  const auto check = [&](const char* name, const char* key, bool needed, const void* pointer) {
    if ((pointer != nullptr) != needed || (address_of(pointer) & (handle.alignment - 1)) != 0) {
      refuse_operand(handle, name, key, needed, pointer);
    }
  };
  check("input", "", true, operands.input);
  check("add", "add=1", p.add, operands.add);
  check("scale", "scale=1", p.scale, operands.scale);
  check("bias", "bias=1", p.bias, operands.bias);
  check("residual", "residual=1", p.residual, operands.residual);
  check("slopes", "act=prelu", p.has_slopes(), operands.slopes);
  check("output", "", true, operands.output);
}

// Whether running in place works depends on the kernel, and the next sweep may choose another.
void check_output_is_apart(const Handle::State& handle, const Operands& operands) {
  const Problem& p = handle.problem();
  const int64_t input_bytes = p.input_elements() * size_of(p.dtype);
  const int64_t output_bytes = p.output_elements() * size_of(p.out_dtype);
  const std::uintptr_t output = address_of(operands.output);
  const auto check = [&](const char* name, const void* pointer, int64_t bytes) {
    const std::uintptr_t start = address_of(pointer);
    if (pointer != nullptr && start < output + output_bytes && output < start + bytes) {
      refuse_to_run(handle, fmt::format("Operands::output ({} bytes) overlaps Operands::{} ({} bytes). "
                                        "Give the output a buffer of its own.",
                                        output_bytes, name, bytes));
    }
  };
  check("input", operands.input, input_bytes);
  check("add", operands.add, input_bytes);
  check("residual", operands.residual, output_bytes);
}

void check_workspace(const Handle::State& handle, const Workspace* workspace) {
  const auto needed = static_cast<std::size_t>(handle.workspace_bytes());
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

void check_operands(const Handle::State& handle, const Operands& operands) {
  check_addresses(handle, operands);
  check_output_is_apart(handle, operands);
  check_workspace(handle, operands.workspace);
}

void refuse_to_run(const Handle::State& handle, const std::string& cause) {
  throw InputError(fmt::format("cannot run '{}': {}", handle.name, cause));
}

}  // namespace convtune
