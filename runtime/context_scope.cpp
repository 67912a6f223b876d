#include "runtime/context_scope.h"

#include "device/cuda/driver.h"

namespace convtune {
namespace {

CUcontext current_context() {
  CUcontext context = nullptr;
  CUDA_CALL(cuCtxGetCurrent, &context);
  return context;
}

}  // namespace

void* context_of(const Device& device) {
  if (device.info().is_host()) return nullptr;
  CUcontext callers = current_context();
  device.bind_thread();
  CUcontext own = current_context();
  CUDA_CALL(cuCtxSetCurrent, callers);
  return own;
}

ContextScope::ContextScope(void* context) {
  if (context == nullptr || context == current_context()) return;
  CUDA_CALL(cuCtxPushCurrent, static_cast<CUcontext>(context));
  pushed_ = true;
}

ContextScope::~ContextScope() {
  CUcontext popped = nullptr;
  if (pushed_) CUDA_FUNCTION(cuCtxPopCurrent)(&popped);
}

}  // namespace convtune
