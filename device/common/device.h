#pragma once

#include <array>
#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "device/common/device_info.h"
#include "device/common/tensor_map.h"

namespace convtune {

// A CUstream or cudaStream_t. The host device ignores it, and finishes each call before it returns.
using Stream = void*;

// Device memory, aligned to 256 bytes and freed with the object, which may outlive its Device.
using Buffer = std::unique_ptr<std::byte, std::function<void(std::byte*)>>;

struct LaunchShape {
  std::array<unsigned, 3> grid{1, 1, 1};
  std::array<unsigned, 3> block{1, 1, 1};
  unsigned shared_bytes = 0;
  unsigned cluster = 1;   // blocks along x that run together. More than 1 needs sm_90
  bool overlaps = false;  // it may start before earlier kernels end, so it must wait: see kernel/overlap.cuh
};

struct KernelUsage {
  int registers = 0;
  int shared_bytes = 0;
  int local_bytes = 0;   // spills and stack, per thread
  double occupancy = 0;  // resident threads as a share of an SM's limit
};

class Kernel {
 public:
  virtual ~Kernel() = default;
  // `arguments` has the address of each argument's value.
  virtual void launch(const LaunchShape& shape, std::span<const void* const> arguments,
                      Stream stream) const = 0;
  void launch(const LaunchShape& shape, const void* only_argument, Stream stream) const {
    launch(shape, std::span(&only_argument, 1), stream);
  }
  // An argument for this kernel. It takes no memory, and is cheap enough to make for each launch.
  virtual TensorMap map_of(const BoxedTensor& tensor) const = 0;
  virtual KernelUsage usage(const LaunchShape& shape) const = 0;
};

class Module {
 public:
  virtual ~Module() = default;
  // Loads the kernel now, so that its first launch does not. It lives as long as the module.
  virtual const Kernel& kernel(const std::string& name) = 0;
};

// Failures throw DeviceError or OutOfMemory. Calls other than launches are safe from any thread.
class Device {
 public:
  virtual ~Device() = default;
  virtual const DeviceInfo& info() const = 0;
  // Makes the device's context current on this thread, as launches and library calls need.
  virtual void bind_thread() const = 0;
  virtual void* context() const { return nullptr; }  // a GPU's CUcontext
  // A stream of the device's own, made on first use.
  virtual Stream stream() = 0;

  // `guard_bytes`, a multiple of 256, are allocated on both sides as well. On the host device, a kernel that
  // touches them through the shared load and store functions aborts.
  virtual Buffer allocate(int64_t bytes, int64_t guard_bytes = 0) = 0;
  // Both wait for the stream, and are complete on return.
  virtual void upload(void* destination, std::string_view bytes, Stream stream) = 0;
  virtual std::string download(const void* source, int64_t bytes, Stream stream) = 0;
  virtual void fill(void* destination, unsigned char byte, int64_t bytes, Stream stream) = 0;
  virtual void synchronize(Stream stream) = 0;

  virtual std::unique_ptr<Module> load(std::string_view binary) = 0;
};

}  // namespace convtune
