#include "device/host/host_device.h"

#include <dlfcn.h>
#include <fmt/core.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <vector>

#include "base/descriptor.h"
#include "base/error.h"
#include "device/host/bulk_copies.h"
#include "device/host/scheduler.h"

namespace convtune {
namespace {

constexpr int64_t alignment = 256;

// What all host devices of the process share.
struct Host {
  std::mutex mutex;
  std::vector<std::span<const std::byte>> guard_bands;
  int64_t allocated_bytes = 0;
};

// Never destroyed, so that a buffer with static lifetime can still be freed.
Host& host_state() {
  static Host& state = *new Host;
  return state;
}

class HostKernel final : public Kernel {
 public:
  HostKernel(void* function, void* running_thread)
      : function_(reinterpret_cast<host::Entry>(function)),
        running_thread_(static_cast<const host::ThreadContext**>(running_thread)) {}

  void launch(const LaunchShape& shape, std::span<const void* const> arguments,
              Stream /*stream*/) const override {
    const std::lock_guard lock(host_state().mutex);
    host::run_grid(
        {function_, running_thread_, arguments, shape, launches_++ % 2 == 1, host_state().guard_bands});
  }

  TensorMap map_of(const BoxedTensor& tensor) const override { return host::encode(tensor); }

  KernelUsage usage(const LaunchShape& shape) const override {
    return {.shared_bytes = static_cast<int>(shape.shared_bytes)};
  }

 private:
  host::Entry function_;
  const host::ThreadContext** running_thread_;
  mutable unsigned launches_ = 0;
};

class HostModule final : public Module {
 public:
  // The descriptor stays open while the library is loaded, because the loader knows libraries by their paths.
  explicit HostModule(std::string_view binary) : file_(memfd_create("convtune-kernel", MFD_CLOEXEC)) {
    if (!file_ || write(file_.get(), binary.data(), binary.size()) != std::ssize(binary))
      throw BuildError(fmt::format("cannot load a host kernel: {}", std::strerror(errno)));
    library_ = dlopen(fmt::format("/proc/self/fd/{}", file_.get()).c_str(), RTLD_NOW);
    if (library_ == nullptr) throw BuildError(fmt::format("cannot load a host kernel: {}", dlerror()));
  }

  ~HostModule() override { dlclose(library_); }

  const Kernel& kernel(const std::string& name) override {
    void* function = dlsym(library_, name.c_str());
    if (function == nullptr) throw BuildError(fmt::format("the kernel file defines no kernel '{}'", name));
    return kernels_.try_emplace(name, function, dlsym(library_, "convtune_thread")).first->second;
  }

 private:
  Descriptor file_;
  void* library_ = nullptr;
  std::map<std::string, HostKernel> kernels_;
};

class HostDevice final : public Device {
 public:
  const DeviceInfo& info() const override { return info_; }
  void bind_thread() const override {}
  Stream stream() override { return nullptr; }

  Buffer allocate(int64_t bytes, int64_t guard_bytes) override {
    const int64_t total = round_up(bytes + 2 * guard_bytes + 1, alignment);
    Host& state = host_state();
    const std::lock_guard lock(state.mutex);
    // Linux would grant far more than it has, and kill the process when it is used.
    const bool fits = state.allocated_bytes + total <= info_.memory_bytes;
    auto* base = fits ? static_cast<std::byte*>(std::aligned_alloc(alignment, total)) : nullptr;
    if (base == nullptr) {
      throw OutOfMemory(fmt::format("the host device has no room for another {} bytes; it has {} in all",
                                    bytes, info_.memory_bytes));
    }
    state.allocated_bytes += total;
    if (guard_bytes > 0) {
      state.guard_bands.emplace_back(base, guard_bytes);
      state.guard_bands.emplace_back(base + guard_bytes + bytes, guard_bytes);
    }
    return {base + guard_bytes, [&state, base, total](std::byte*) {
              const std::lock_guard freeing(state.mutex);
              std::erase_if(state.guard_bands, [&](const auto& band) {
                return band.data() >= base && band.data() < base + total;
              });
              state.allocated_bytes -= total;
              std::free(base);
            }};
  }

  void upload(void* destination, std::string_view bytes, Stream /*stream*/) override {
    bytes.copy(static_cast<char*>(destination), bytes.size());
  }
  std::string download(const void* source, int64_t bytes, Stream /*stream*/) override {
    return {static_cast<const char*>(source), static_cast<std::size_t>(bytes)};
  }
  void fill(void* destination, unsigned char byte, int64_t bytes, Stream /*stream*/) override {
    std::memset(destination, byte, bytes);
  }
  void synchronize(Stream /*stream*/) override {}

  std::unique_ptr<Module> load(std::string_view binary) override {
    return std::make_unique<HostModule>(binary);
  }

 private:
  DeviceInfo info_ = host_device_info();
};

}  // namespace

std::unique_ptr<Device> open_host_device() { return std::make_unique<HostDevice>(); }

}  // namespace convtune
