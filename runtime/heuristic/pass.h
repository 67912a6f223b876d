#pragma once

#include <array>
#include <memory>

#include "device/device.h"
#include "runtime/heuristic/pass_args.h"

namespace convtune {

// Sets `count`, `rank` and `axes` from the destination's axes, fastest first. Axes that can be one are
// merged, which saves the kernel a division each.
void set_axes(PassArgs& args, const std::array<PassAxis, pass_axes>& axes);

// pass.cu on a device.
class PassKernels {
 public:
  explicit PassKernels(Device& device);

  void launch(const PassArgs& args, Stream stream) const;

 private:
  std::unique_ptr<Module> module_;
  const Kernel& elements_;
  const Kernel& vectors_;
  int64_t most_blocks_;
};

}  // namespace convtune
