#include "runtime/device_scope.h"

#include "device/cuda/driver.h"

namespace convtune {

DeviceScope::DeviceScope(const Device& device) {
  CUcontext context = nullptr;
  if (!device.info().is_host()) CUDA_CALL(cuCtxGetCurrent, &context);
  callers_context_ = context;
  device.bind_thread();
}

DeviceScope::~DeviceScope() {
  if (callers_context_ != nullptr) CUDA_FUNCTION(cuCtxSetCurrent)(static_cast<CUcontext>(callers_context_));
}

}  // namespace convtune
