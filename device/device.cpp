#include "device/device.h"

#include <fmt/core.h>

#include "base/error.h"
#include "base/text.h"
#include "device/cuda/cuda_device.h"
#include "device/host/host_device.h"

namespace convtune {

std::unique_ptr<Device> open_device(std::string_view name) {
  if (name == "host") return open_host_device();
  if (name == "cuda") return open_cuda_device(0);
  constexpr std::string_view prefix = "cuda:";
  const auto ordinal = name.starts_with(prefix) ? parse_integer(name.substr(prefix.size())) : std::nullopt;
  if (!ordinal || *ordinal < 0)
    throw InputError(fmt::format("unknown device '{}'. Use cuda, cuda:N or host.", name));
  return open_cuda_device(*ordinal);
}

}  // namespace convtune
