#pragma once

#include <memory>
#include <optional>

#include "device/common/device.h"

namespace convtune {

// N for "cuda:N", 0 for "cuda", and nothing for any other name.
std::optional<int64_t> cuda_ordinal(std::string_view name);

// Makes no context. Throws InputError if there is no such GPU, or it is older than sm_80.
DeviceInfo cuda_device_info(int64_t ordinal);

std::unique_ptr<Device> open_cuda_device(int64_t ordinal);

// In the calling thread's current context, whichever that is; the first GPU if it has none.
std::unique_ptr<Device> open_current_cuda_device();

}  // namespace convtune
