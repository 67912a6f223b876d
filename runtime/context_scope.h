#pragma once

#include "device/common/device.h"

namespace convtune {

// The device's CUcontext; null for the host device.
void* context_of(const Device& device);

// Makes a context current, then leaves the thread as it found it: a library must not move its caller to
// another GPU. It costs one read if the context is current already.
class ContextScope {
 public:
  explicit ContextScope(void* context);
  ~ContextScope();
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;

 private:
  bool pushed_ = false;
};

}  // namespace convtune
