#include "device/cuda/cuda_device.h"

#include <fmt/core.h>

#include <bit>
#include <map>
#include <mutex>
#include <optional>

#include "base/error.h"
#include "base/text.h"
#include "device/cuda/driver.h"

namespace convtune {
namespace {

CUdeviceptr address_of(const void* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }

CUdevice device_at(int64_t ordinal) {
  const int count = cuda_device_count();
  if (ordinal >= count) {
    throw InputError(fmt::format("there is no GPU cuda:{}. Use cuda:0 to cuda:{}.", ordinal, count - 1));
  }
  CUdevice device = 0;
  CUDA_CALL(cuDeviceGet, &device, static_cast<int>(ordinal));
  return device;
}

// Buffers and modules share it, so they may outlive the Device.
using SharedContext = std::shared_ptr<CUctx_st>;

SharedContext primary_context(CUdevice device) {
  CUcontext context = nullptr;
  CUDA_CALL(cuDevicePrimaryCtxRetain, &context, device);
  return {context, [device](CUcontext) { CUDA_FUNCTION(cuDevicePrimaryCtxRelease)(device); }};
}

// Retained if it is the primary one; the application keeps any other alive. Retaining an inactive primary
// context would create it.
SharedContext share_context(CUcontext context, CUdevice device) {
  unsigned flags = 0;
  int active = 0;
  CUDA_CALL(cuDevicePrimaryCtxGetState, device, &flags, &active);
  const SharedContext primary = active != 0 ? primary_context(device) : nullptr;
  return primary.get() == context ? primary : SharedContext(context, [](CUcontext) {});
}

class CudaKernel final : public Kernel {
 public:
  CudaKernel(CUfunction function, const DeviceInfo& info)
      : function_(function),
        threads_per_sm_(info.max_threads_per_sm),
        can_overlap_(info.compute_capability >= 90) {
    CUDA_CALL(cuFuncLoad, function);
    // More than 48 KB must be asked for. The limit is no reservation, so ask for all there is.
    const auto dynamic_bytes = info.shared_bytes_per_block - attribute(CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES);
    CUDA_CALL(cuFuncSetAttribute, function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
              static_cast<int>(dynamic_bytes));
  }

  void launch(const LaunchShape& shape, std::span<const void* const> arguments,
              Stream stream) const override {
    std::array<CUlaunchAttribute, 2> attributes{};
    unsigned count = 0;
    // The driver overlaps only a kernel with a kernel. After a copy, a memset or a child graph it waits as
    // ever.
    if (shape.overlaps && can_overlap_) {
      attributes[count].id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
      attributes[count++].value.programmaticStreamSerializationAllowed = 1;
    }
    if (shape.cluster > 1) {
      attributes[count].id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
      attributes[count++].value.clusterDim = {shape.cluster, 1, 1};
    }
    const CUlaunchConfig config{
        shape.grid[0],     shape.grid[1],  shape.grid[2],      shape.block[0],
        shape.block[1],    shape.block[2], shape.shared_bytes, static_cast<CUstream>(stream),
        attributes.data(), count};
    CUDA_CALL(cuLaunchKernelEx, &config, function_, const_cast<void**>(arguments.data()), nullptr);
  }

  TensorMap map_of(const BoxedTensor& tensor) const override {
    std::array<cuuint64_t, BoxedTensor::rank> extents, strides;
    std::array<cuuint32_t, BoxedTensor::rank> spans, steps;
    for (int axis = 0; axis < BoxedTensor::rank; ++axis) {
      extents[axis] = tensor.extents[axis];
      strides[axis] = tensor.stride_bytes[axis];
      spans[axis] = tensor.box[axis] * tensor.steps[axis];
      steps[axis] = tensor.steps[axis];
    }
    const auto type = tensor.element_bytes == 1   ? CU_TENSOR_MAP_DATA_TYPE_UINT8
                      : tensor.element_bytes == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16
                                                  : CU_TENSOR_MAP_DATA_TYPE_UINT32;
    const auto swizzle = !tensor.is_swizzled         ? CU_TENSOR_MAP_SWIZZLE_NONE
                         : tensor.row_bytes() == 128 ? CU_TENSOR_MAP_SWIZZLE_128B
                         : tensor.row_bytes() == 64  ? CU_TENSOR_MAP_SWIZZLE_64B
                                                     : CU_TENSOR_MAP_SWIZZLE_32B;
    // The rest of the line would be a neighbour's channels, and double the traffic.
    const int64_t row_bytes = tensor.extents[0] * tensor.element_bytes;
    const auto promotion = row_bytes <= 64 && tensor.stride_bytes[1] >= 128
                               ? CU_TENSOR_MAP_L2_PROMOTION_L2_64B
                               : CU_TENSOR_MAP_L2_PROMOTION_L2_128B;
    CUtensorMap map;
    CUDA_CALL(cuTensorMapEncodeTiled, &map, type, BoxedTensor::rank, const_cast<void*>(tensor.start),
              extents.data(), strides.data() + 1, spans.data(), steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
              swizzle, promotion, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    return std::bit_cast<TensorMap>(map);
  }

  KernelUsage usage(const LaunchShape& shape) const override {
    const auto threads = static_cast<int>(shape.block[0] * shape.block[1] * shape.block[2]);
    int blocks = 0;
    CUDA_CALL(cuOccupancyMaxActiveBlocksPerMultiprocessor, &blocks, function_, threads, shape.shared_bytes);
    return {
        .registers = attribute(CU_FUNC_ATTRIBUTE_NUM_REGS),
        .shared_bytes = attribute(CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES) + static_cast<int>(shape.shared_bytes),
        .local_bytes = attribute(CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES),
        .occupancy = static_cast<double>(blocks) * threads / threads_per_sm_};
  }

 private:
  int attribute(CUfunction_attribute which) const {
    int value = 0;
    CUDA_CALL(cuFuncGetAttribute, &value, which, function_);
    return value;
  }

  CUfunction function_;
  int threads_per_sm_;
  bool can_overlap_;
};

class CudaModule final : public Module {
 public:
  CudaModule(SharedContext context, DeviceInfo info, std::string_view binary)
      : context_(std::move(context)), info_(std::move(info)), binary_(binary) {
    const ContextScope scope(context_.get());
    const CUresult result = CUDA_FUNCTION(cuModuleLoadData)(&module_, binary_.data());
    if (result == CUDA_ERROR_INVALID_IMAGE || result == CUDA_ERROR_NO_BINARY_FOR_GPU) {
      throw UnusablePlan(fmt::format("the driver for CUDA {} cannot load this kernel on {}",
                                     cuda_driver_version(), info_.name));
    }
    check_cuda(result, "cuModuleLoadData");
  }

  ~CudaModule() override {
    const ContextScope scope(context_.get());
    CUDA_FUNCTION(cuModuleUnload)(module_);
  }

  const Kernel& kernel(const std::string& name) override {
    const ContextScope scope(context_.get());
    CUfunction function = nullptr;
    const CUresult result = CUDA_FUNCTION(cuModuleGetFunction)(&function, module_, name.c_str());
    if (result == CUDA_ERROR_NOT_FOUND)
      throw BuildError(fmt::format("the kernel file defines no kernel '{}'", name));
    check_cuda(result, "cuModuleGetFunction");
    return kernels_.try_emplace(name, function, info_).first->second;
  }

 private:
  SharedContext context_;
  DeviceInfo info_;
  std::string binary_;  // the driver may read it again when it loads a kernel lazily
  CUmodule module_ = nullptr;
  std::map<std::string, CudaKernel> kernels_;
};

class CudaDevice final : public Device {
 public:
  CudaDevice(DeviceInfo info, SharedContext shared) : info_(std::move(info)), context_(std::move(shared)) {}

  ~CudaDevice() override {
    const ContextScope scope(context_.get());
    if (stream_ != nullptr) CUDA_FUNCTION(cuStreamDestroy)(stream_);
  }

  const DeviceInfo& info() const override { return info_; }
  void bind_thread() const override { CUDA_CALL(cuCtxSetCurrent, context_.get()); }
  void* context() const override { return context_.get(); }

  Stream stream() override {
    std::call_once(stream_made_, [&] {
      const ContextScope scope(context_.get());
      CUDA_CALL(cuStreamCreate, &stream_, CU_STREAM_NON_BLOCKING);
    });
    return stream_;
  }

  Buffer allocate(int64_t bytes, int64_t guard_bytes) override {
    const ContextScope scope(context_.get());
    CUdeviceptr base = 0;
    const CUresult result = CUDA_FUNCTION(cuMemAlloc)(&base, std::max<int64_t>(bytes + 2 * guard_bytes, 1));
    if (result == CUDA_ERROR_OUT_OF_MEMORY) {
      throw OutOfMemory(fmt::format("{} has no room for another {} bytes; it has {} in all", info_.name,
                                    bytes, info_.memory_bytes));
    }
    check_cuda(result, "cuMemAlloc");
    return {reinterpret_cast<std::byte*>(base) + guard_bytes, [owner = context_, base](std::byte*) {
              const ContextScope freeing(owner.get());
              CUDA_FUNCTION(cuMemFree)(base);
            }};
  }

  void upload(void* destination, std::string_view bytes, Stream stream) override {
    const ContextScope scope(context_.get());
    CUDA_CALL(cuMemcpyHtoDAsync, address_of(destination), bytes.data(), bytes.size(),
              static_cast<CUstream>(stream));
    synchronize(stream);
  }

  std::string download(const void* source, int64_t bytes, Stream stream) override {
    const ContextScope scope(context_.get());
    std::string result(bytes, '\0');
    CUDA_CALL(cuMemcpyDtoHAsync, result.data(), address_of(source), bytes, static_cast<CUstream>(stream));
    synchronize(stream);
    return result;
  }

  void fill(void* destination, unsigned char byte, int64_t bytes, Stream stream) override {
    const ContextScope scope(context_.get());
    CUDA_CALL(cuMemsetD8Async, address_of(destination), byte, bytes, static_cast<CUstream>(stream));
  }

  void synchronize(Stream stream) override {
    const ContextScope scope(context_.get());
    CUDA_CALL(cuStreamSynchronize, static_cast<CUstream>(stream));
  }

  std::unique_ptr<Module> load(std::string_view binary) override {
    return std::make_unique<CudaModule>(context_, info_, binary);
  }

 private:
  DeviceInfo info_;
  SharedContext context_;
  std::once_flag stream_made_;
  CUstream stream_ = nullptr;
};

}  // namespace

std::optional<int64_t> cuda_ordinal(std::string_view name) {
  if (name == "cuda") return 0;
  constexpr std::string_view prefix = "cuda:";
  const auto ordinal = name.starts_with(prefix) ? parse_integer(name.substr(prefix.size())) : std::nullopt;
  return ordinal >= 0 ? ordinal : std::nullopt;
}

DeviceInfo cuda_device_info(int64_t ordinal) {
  const CUdevice device = device_at(ordinal);
  const auto attribute = [&](CUdevice_attribute which) {
    int value = 0;
    CUDA_CALL(cuDeviceGetAttribute, &value, which, device);
    return value;
  };
  std::array<char, 256> name{};
  CUDA_CALL(cuDeviceGetName, name.data(), name.size(), device);
  std::size_t memory_bytes = 0;
  CUDA_CALL(cuDeviceTotalMem, &memory_bytes, device);

  DeviceInfo info{.name = name.data(),
                  .compute_capability = 10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                                        attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
                  .sm_count = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
                  .max_threads_per_sm = attribute(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR),
                  .shared_bytes_per_block = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
                  .shared_bytes_per_sm = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR),
                  .l2_bytes = attribute(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE),
                  .memory_bytes = static_cast<int64_t>(memory_bytes),
                  .clock_mhz = attribute(CU_DEVICE_ATTRIBUTE_CLOCK_RATE) / 1000};
  if (info.compute_capability < 80) {
    throw InputError(fmt::format(
        "{} is sm_{}, and the kernels need sm_80 (Ampere) or later. Use a newer GPU, or --device host.",
        info.name, info.compute_capability));
  }
  return info;
}

std::unique_ptr<Device> open_cuda_device(int64_t ordinal) {
  DeviceInfo info = cuda_device_info(ordinal);
  return std::make_unique<CudaDevice>(std::move(info), primary_context(device_at(ordinal)));
}

std::unique_ptr<Device> open_current_cuda_device() {
  cuda_device_count();  // starts the driver
  CUcontext current = nullptr;
  CUDA_CALL(cuCtxGetCurrent, &current);
  if (current == nullptr) return open_cuda_device(0);
  CUdevice device = 0;
  CUDA_CALL(cuCtxGetDevice, &device);
  return std::make_unique<CudaDevice>(cuda_device_info(device), share_context(current, device));
}

}  // namespace convtune
