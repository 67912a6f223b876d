#include "device/open_device.h"

#include <fmt/core.h>

#include "base/error.h"
#include "device/cuda/cuda_device.h"
#include "device/host/host_device.h"

namespace convtune {

std::unique_ptr<Device> open_device(std::string_view name) {
  if (name == "host") return open_host_device();
  if (const auto ordinal = cuda_ordinal(name)) return open_cuda_device(*ordinal);
  throw InputError(fmt::format("unknown device '{}'. Use cuda, cuda:N or host.", name));
}

}  // namespace convtune
