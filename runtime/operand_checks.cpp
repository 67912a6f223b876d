#include "runtime/operand_checks.h"

#include <fmt/format.h>

#include <array>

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
  check("add", "add=1", p.has(StepKey::add), operands.add);
  check("scale", "scale=1", p.has(StepKey::scale), operands.scale);
  check("bias", "bias=1", p.has(StepKey::bias), operands.bias);
  check("residual", "residual=1", p.has(StepKey::residual), operands.residual);
  check("slopes", "act=prelu", p.find("slopes") != nullptr, operands.slopes);
  check("output", "", true, operands.output);
}

struct Region {
  const char* name;
  const void* start;
  int64_t bytes;
};

void check_apart(const Handle::State& handle, const Region& written, const Region& other) {
  const std::uintptr_t start = address_of(written.start), other_start = address_of(other.start);
  if (other.start != nullptr && other_start < start + written.bytes && start < other_start + other.bytes) {
    refuse_to_run(handle, fmt::format("Operands::{0} ({1} bytes) overlaps Operands::{2} ({3} bytes). "
                                      "Give the {0} a buffer of its own.",
                                      written.name, written.bytes, other.name, other.bytes));
  }
}

// Whether running in place works depends on the kernel, and the next sweep may choose another.
void check_written_memory_is_apart(const Handle::State& handle, const Operands& operands) {
  const Problem& p = handle.problem();
  const int64_t input_bytes = p.input_elements() * size_of(p.input().type);
  const int64_t vector_bytes = p.k * size_of(DType::f32);
  const Region output{"output", operands.output, p.output_elements() * size_of(p.output().type)};
  const std::array<Region, 6> read{{{"input", operands.input, input_bytes},
                                    {"add", operands.add, input_bytes},
                                    {"scale", operands.scale, vector_bytes},
                                    {"bias", operands.bias, vector_bytes},
                                    {"residual", operands.residual, output.bytes},
                                    {"slopes", operands.slopes, vector_bytes}}};
  for (const Region& region : read) check_apart(handle, output, region);
  if (handle.workspace_bytes() == 0) return;
  const Region workspace{"workspace", operands.workspace->data(), handle.workspace_bytes()};
  check_apart(handle, workspace, output);
  for (const Region& region : read) check_apart(handle, workspace, region);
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
  check_workspace(handle, operands.workspace);
  check_written_memory_is_apart(handle, operands);
}

void refuse_to_run(const Handle::State& handle, const std::string& cause) {
  throw InputError(fmt::format("cannot run '{}': {}", handle.name, cause));
}

}  // namespace convtune
