#pragma once

#include <memory>
#include <string>

#include "convtune/handle.h"
#include "plan/executable.h"

namespace convtune {

// A Plan on a device. The handles that share one also share packed weights.
struct LoadedPlan {
  std::shared_ptr<Device> device;  // first, so that it outlives the kernels
  Executable executable;
};

struct Handle::State {
  std::shared_ptr<const LoadedPlan> loaded;
  Executable executable;  // at this layer's size
  Choice choice;
  std::string spec;
  std::string name;           // the caller's, or the spec
  std::size_t alignment = 0;  // that the caller promised
  std::string nvtx_name;      // empty for no range
};

// For front ends that run a candidate of the user's choice, with no database.
Handle untuned_handle(std::shared_ptr<Device> device, const Executable& executable, Choice choice);

}  // namespace convtune
