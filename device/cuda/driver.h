#pragma once

#include <cuda.h>

#include <string>

#include "device/common/shared_library.h"

namespace convtune {

const SharedLibrary& cuda_driver();

// Throws OutOfMemory or DeviceError.
[[noreturn]] void throw_cuda_error(CUresult result, const char* call);

inline void check_cuda(CUresult result, const char* call) {
  if (result != CUDA_SUCCESS) throw_cuda_error(result, call);
}

// Starts the driver. Throws InputError, with the remedy, if there is no usable GPU.
int cuda_device_count();
std::string cuda_driver_version();

// Makes a context current, then leaves the thread as it found it: a library must not move its caller to
// another GPU. It costs one read if the context is current already. A failure shows in the call that
// follows, so destructors can use it. With null it does nothing.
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

// A function of the driver API, and a checked call of one.
#define CUDA_FUNCTION(name) CONVTUNE_SYMBOL(::convtune::cuda_driver(), name)
#define CUDA_CALL(name, ...) ::convtune::check_cuda(CUDA_FUNCTION(name)(__VA_ARGS__), #name)
