// What the variants that call a library have in common.
#pragma once

#include <string>

#include "base/error.h"
#include "device/common/shared_library.h"
#include "variants/plan_builder.h"

namespace convtune {

// `library` is loaded only if nothing else is in the way.
inline Support library_support(const Target& target, const SharedLibrary& (*library)()) {
  if (target.device.is_host())
    return Support::no("needs a GPU: NVIDIA's libraries do not run on the host device");
  if (target.sizing == Sizing::generic)
    return Support::no("is not size-generic: a library call serves one size");
  return library().available() ? Support::yes() : Support::no(library().problem());
}

// Starts a Plan whose weights are packed by a kernel of pack.cu.
inline PlanBuilder start_library_plan(const Target& target, const std::string& packing_kernel) {
  // Without the config's constants, all of a layer's candidates share one compilation.
  PlanBuilder builder(target, {});
  builder.use_kernel_file("variants/libraries/pack.cu");
  builder.pack_weights(packing_kernel,
                       target.problem.weight_elements() * size_of(target.problem.weight_type()));
  return builder;
}

template <class Enum>
Enum take_named(Config& config, const std::string& key) {
  const auto value = from_name<Enum>(take_value<std::string>(config, key));
  if (!value) throw BuildError("a config's " + key + " must be one of " + all_names<Enum>());
  return *value;
}

}  // namespace convtune
