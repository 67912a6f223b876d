// A libcuda.so.1 with two GPUs that run nothing, the second in exclusive mode. It keeps the driver's rules on
// contexts, and writes down each call that loads, allocates or launches. It has no call that waits, so using
// one fails.

#include <cuda.h>

#include <array>
#include <cstdint>
#include <cstdio>
#include <string>
#include <utility>
#include <vector>

struct CUctx_st {
  int gpu = 0;
  int retained = 0;
};
struct CUmod_st {
  CUcontext context;
};

namespace {

std::array<CUctx_st, 2> primary{{{0}, {1}}};
thread_local std::vector<CUcontext> stack;
std::string calls;

CUcontext current() { return stack.empty() ? nullptr : stack.back(); }

template <class T, class Value>
CUresult give(T* place, Value value) {
  *place = value;
  return CUDA_SUCCESS;
}

// `owner` is the context that the call's object belongs to.
CUresult record(const std::string& call, CUcontext owner) {
  const bool valid = owner != nullptr && owner == current() && owner->retained > 0;
  calls += call + (valid ? " on " + std::to_string(owner->gpu) : " in the wrong context") + "\n";
  return valid ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
}

// A module is its own only function.
CUcontext owner_of(CUfunction function) { return reinterpret_cast<CUmodule>(function)->context; }

constexpr int gpu_shift = 40;  // an address tells its GPU

}  // namespace

// The calls since the last time, one a line.
extern "C" const char* take_calls() {
  static std::string taken;
  taken = std::exchange(calls, "");
  return taken.c_str();
}

CUresult cuInit(unsigned) { return CUDA_SUCCESS; }
CUresult cuDriverGetVersion(int* version) { return give(version, CUDA_VERSION); }
CUresult cuGetErrorName(CUresult, const char** name) { return give(name, nullptr); }
CUresult cuGetErrorString(CUresult, const char** text) { return give(text, nullptr); }

CUresult cuDeviceGetCount(int* count) { return give(count, 2); }
CUresult cuDeviceGet(CUdevice* device, int ordinal) { return give(device, ordinal); }
CUresult cuDeviceTotalMem(size_t* bytes, CUdevice) { return give(bytes, size_t{1} << 36); }

CUresult cuDeviceGetName(char* name, int size, CUdevice device) {
  std::snprintf(name, size, "%s", device == 0 ? "NVIDIA H200" : "NVIDIA H100");
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  if (attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_MODE && device == 1)
    return give(value, CU_COMPUTEMODE_EXCLUSIVE_PROCESS);
  if (attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) return give(value, 9);
  if (attribute == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT) return give(value, 132);
  return give(value, attribute == CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN ? 227 << 10 : 0);
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  ++primary.at(device).retained;
  return give(context, &primary.at(device));
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
  --primary.at(device).retained;
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned*, int* active) {
  return give(active, primary.at(device).retained > 0 ? 1 : 0);
}

CUresult cuCtxGetCurrent(CUcontext* context) { return give(context, current()); }

CUresult cuCtxGetDevice(CUdevice* device) {
  return stack.empty() ? CUDA_ERROR_INVALID_CONTEXT : give(device, current()->gpu);
}

CUresult cuCtxPushCurrent(CUcontext context) {
  stack.push_back(context);
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  if (stack.empty()) return CUDA_ERROR_INVALID_CONTEXT;
  *context = current();
  stack.pop_back();
  return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
  if (!stack.empty()) stack.pop_back();
  return context == nullptr ? CUDA_SUCCESS : cuCtxPushCurrent(context);
}

CUresult cuModuleLoadData(CUmodule* module, const void*) {
  *module = new CUmod_st{current()};
  return record("load", current());
}

CUresult cuModuleUnload(CUmodule module) {
  const CUresult result = record("unload", module->context);
  delete module;
  return result;
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char*) {
  return give(function, reinterpret_cast<CUfunction>(module));
}

CUresult cuFuncLoad(CUfunction function) { return record("load", owner_of(function)); }
CUresult cuFuncGetAttribute(int* value, CUfunction_attribute, CUfunction) { return give(value, 0); }
CUresult cuFuncSetAttribute(CUfunction, CUfunction_attribute, int) { return CUDA_SUCCESS; }

CUresult cuMemAlloc(CUdeviceptr* address, size_t) {
  if (current() != nullptr) *address = CUdeviceptr{current()->gpu + 1U} << gpu_shift;
  return record("allocate", current());
}

CUresult cuMemFree(CUdeviceptr address) { return record("free", &primary.at((address >> gpu_shift) - 1)); }

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void**, void**) {
  return record("launch in " + std::to_string(reinterpret_cast<std::uintptr_t>(config->hStream)),
                owner_of(function));
}
