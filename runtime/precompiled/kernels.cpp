#include "runtime/precompiled/kernels.h"

#include <fmt/core.h>

#include "base/error.h"
#include "device/compiler.h"

namespace convtune {

std::string runtime_kernel_binary(std::string_view path, const DeviceInfo& device) {
  if (device.is_host()) return compile(make_job({std::string(path)}, runtime_kernel_files(), "host"));
  const auto found = precompiled_cubins().find({path, device.compute_capability / 10});
  if (found == precompiled_cubins().end()) {
    throw BuildError(fmt::format("this release has no precompiled kernels for {}", device.architecture()));
  }
  return std::string(found->second);
}

}  // namespace convtune
