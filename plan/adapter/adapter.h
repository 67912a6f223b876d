// A whole layer from a library call that computes only its convolution.
#pragma once

#include "device/common/device_info.h"
#include "plan/plan.h"

namespace convtune {

constexpr std::string_view adapter_kernel_path = "plan/adapter/adapter.cu";

// What the call computes.
struct BareCall {
  Problem problem;  // with no steps
  WeightLayout weight_layout;
  LibraryStep step;
};

// The layer's convolution alone, as any library takes it: dense, in one layout (nhwc or nchw) and one type.
Problem bare_convolution(const Problem& layer, Layout layout);

// Gives the Plan its steps. A kernel before the call makes the input what that reads, and one after it
// applies the epilogue; each is left out where it would change nothing. The Plan's alignment is set already.
void add_adapted_call(Plan& plan, const Problem& layer, BareCall call, const DeviceInfo& device);

// Such a Plan that packs its weights too, and has no module but adapter.cu.
Plan adapted_plan(const Problem& layer, const BareCall& call, int alignment, const DeviceInfo& device);

}  // namespace convtune
