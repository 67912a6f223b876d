#pragma once

#include <gtest/gtest.h>

#include "tests/support/other_sizes.h"
#include "variants/registry.h"

namespace convtune::test {

// Of the first config that has the wanted values.
inline Plan first_plan(const std::string& name, const Target& target, const Config& wanted = {}) {
  const Variant& variant = find_variant(name);
  ConfigList list = variant.configs(target, nullptr);
  list.keep_matching(wanted);
  return variant.plan(target, list.configs.at(0));
}

// Compiles and verifies it, at other sizes too if the target is size-generic.
inline void expect_verified(Device& device, const Target& target, Plan plan) {
  compile_modules(plan, builtin_kernel_files());
  const Executable executable(plan, target.problem, device, &builtin_kernel_files());
  EXPECT_EQ(Verifier(device, target.problem).find_fault(executable).value_or(""), "");
  if (target.sizing == Sizing::generic) {
    EXPECT_EQ(find_fault_at_other_sizes(device, executable).value_or(""), "");
  }
}

}  // namespace convtune::test
