#include "device/cuda/driver.h"

#include <fmt/core.h>

#include "base/error.h"

namespace convtune {
namespace {

constexpr const char* no_gpu_remedy =
    "Use a machine with an NVIDIA GPU and driver 580 or later, or pass --device host to run on the CPU.";

std::string describe(CUresult result) {
  const char* name = nullptr;
  const char* text = nullptr;
  CUDA_FUNCTION(cuGetErrorName)(result, &name);
  CUDA_FUNCTION(cuGetErrorString)(result, &text);
  if (name == nullptr || text == nullptr) return fmt::format("error {}", static_cast<int>(result));
  return fmt::format("{} ({})", text, name);
}

}  // namespace

const SharedLibrary& cuda_driver() {
  static const SharedLibrary library("libcuda.so.1", no_gpu_remedy);
  return library;
}

void throw_cuda_error(CUresult result, const char* call) {
  const std::string message = fmt::format("{} failed: {}", call, describe(result));
  if (result == CUDA_ERROR_OUT_OF_MEMORY) throw OutOfMemory(message);
  throw DeviceError(message);
}

int cuda_device_count() {
  if (!cuda_driver().available()) throw InputError("no GPU: " + cuda_driver().problem());
  int count = 0;
  CUresult result = CUDA_FUNCTION(cuInit)(0);
  if (result == CUDA_SUCCESS) result = CUDA_FUNCTION(cuDeviceGetCount)(&count);
  if (result == CUDA_SUCCESS && count == 0) result = CUDA_ERROR_NO_DEVICE;
  if (result != CUDA_SUCCESS)
    throw InputError(fmt::format("no GPU: {}. {}", describe(result), no_gpu_remedy));

  int version = 0;
  CUDA_CALL(cuDriverGetVersion, &version);
  if (version / 1000 < CUDA_VERSION / 1000) {
    throw InputError(fmt::format("the driver supports CUDA {}, but {} is needed. {}", cuda_driver_version(),
                                 CUDA_VERSION / 1000, no_gpu_remedy));
  }
  return count;
}

std::string cuda_driver_version() {
  int version = 0;
  CUDA_CALL(cuDriverGetVersion, &version);
  return fmt::format("{}.{}", version / 1000, version % 1000 / 10);
}

ContextScope::ContextScope(void* context) {
  if (context == nullptr) return;
  CUcontext current = nullptr;
  CUDA_FUNCTION(cuCtxGetCurrent)(&current);
  pushed_ =
      current != context && CUDA_FUNCTION(cuCtxPushCurrent)(static_cast<CUcontext>(context)) == CUDA_SUCCESS;
}

ContextScope::~ContextScope() {
  CUcontext popped = nullptr;
  if (pushed_) CUDA_FUNCTION(cuCtxPopCurrent)(&popped);
}

}  // namespace convtune
