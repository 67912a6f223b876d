#pragma once

#include "device/device.h"

namespace convtune {

// Makes a device current, then gives the thread its own context back: a library must not move its caller to
// another GPU. A thread that had none keeps the device's.
class DeviceScope {
 public:
  explicit DeviceScope(const Device& device);
  ~DeviceScope();
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;

 private:
  void* callers_context_ = nullptr;
};

}  // namespace convtune
