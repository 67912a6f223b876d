#pragma once

#include <memory>
#include <string>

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

// As open_device(), except that "cuda" is the calling thread's current GPU, if it has one.
std::unique_ptr<Device> open_callers_device(const std::string& name);

}  // namespace convtune
