#pragma once

#include <memory>

#include "device/device.h"

namespace convtune {

// Makes no context. Throws InputError if there is no such GPU, or it is older than sm_80.
DeviceInfo cuda_device_info(int64_t ordinal);

std::unique_ptr<Device> open_cuda_device(int64_t ordinal);

}  // namespace convtune
