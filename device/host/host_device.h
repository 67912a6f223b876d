#pragma once

#include <memory>

#include "device/common/device.h"

namespace convtune {

// Runs kernel sources on the CPU, one launch at a time in the whole process.
std::unique_ptr<Device> open_host_device();

}  // namespace convtune
