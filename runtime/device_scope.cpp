#include "runtime/device_scope.h"

#include "device/cuda/driver.h"

namespace convtune {
namespace {

CUcontext current_context() {
  CUcontext context = nullptr;
  CUDA_CALL(cuCtxGetCurrent, &context);
  return context;
}

}  // namespace

DeviceScope::DeviceScope(const Device& device) {
  if (!device.info().is_host()) callers_context_ = current_context();
  device.bind_thread();
}

DeviceScope::~DeviceScope() {
  if (callers_context_ != nullptr) CUDA_FUNCTION(cuCtxSetCurrent)(static_cast<CUcontext>(callers_context_));
}

std::unique_ptr<Device> open_callers_device(const std::string& name) {
  if (!name.starts_with("cuda")) return open_device(name);
  cuda_device_count();  // starts the driver
  CUcontext callers = current_context();
  if (callers == nullptr) return open_device(name);

  CUdevice ordinal = 0;
  CUDA_CALL(cuCtxGetDevice, &ordinal);
  auto device = open_device(name == "cuda" ? "cuda:" + std::to_string(ordinal) : name);
  CUDA_CALL(cuCtxSetCurrent, callers);
  return device;
}

}  // namespace convtune
