#pragma once

#include "device/common/device.h"

namespace convtune {

// "cuda", "cuda:N" or "host". A GPU is used through its primary context, as the CUDA runtime does.
// Throws InputError if there is no such device; it never falls back to the host.
std::unique_ptr<Device> open_device(std::string_view name);

}  // namespace convtune
