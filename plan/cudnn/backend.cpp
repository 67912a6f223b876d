#include "plan/cudnn/backend.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "base/error.h"
#include "device/cuda/nvrtc_compiler.h"
#include "plan/cublaslt/product.h"

namespace convtune::cudnn {
namespace {

bool is_installation_fault(cudnnStatus_t status) {
  return status == CUDNN_STATUS_SUBLIBRARY_LOADING_FAILED ||
         status == CUDNN_STATUS_SUBLIBRARY_VERSION_MISMATCH;
}

cudnnHandle_t make_handle() {
  cudnnHandle_t handle = nullptr;
  check(CUDNN_FUNCTION(cudnnCreate)(&handle), "start on this GPU");
  return handle;
}

std::vector<cudnnBackendDescriptor_t> addresses_of(const std::vector<Descriptor>& descriptors) {
  std::vector<cudnnBackendDescriptor_t> addresses(descriptors.size());
  std::ranges::transform(descriptors, addresses.begin(), &Descriptor::get);
  return addresses;
}

}  // namespace

const SharedLibrary& library() {
  // cuDNN finds its own parts beside itself, but opens NVRTC and cuBLASLt by name. If they are loaded
  // already, that works wherever they are installed.
  nvrtc_library();
  cublaslt::library();
  static const SharedLibrary loaded("libcudnn.so.9", cuda_libraries_remedy);
  return loaded;
}

void check(cudnnStatus_t status, const char* action) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  std::array<char, 512> reason{};
  CUDNN_FUNCTION(cudnnGetLastErrorString)(reason.data(), reason.size() - 1);
  const std::string message =
      fmt::format("cuDNN cannot {}: {}{}{}", action, CUDNN_FUNCTION(cudnnGetErrorString)(status),
                  reason[0] != 0 ? ": " : "", reason.data());
  if (is_installation_fault(status)) {
    throw InputError(message + ". Install all of cuDNN's libraries, of one version, in one folder.");
  }
  if (status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED) throw OutOfMemory(message);
  if (CUDNN_STATUS_CATEGORY(status) == CUDNN_STATUS_EXECUTION_FAILED) throw DeviceError(message);
  throw BuildError(message);
}

struct Descriptor::Owned {
  std::vector<Descriptor> parts;  // first, so that they outlive it
  std::unique_ptr<std::remove_pointer_t<cudnnBackendDescriptor_t>, decltype(&cudnnBackendDestroyDescriptor)>
      address;
};

Descriptor::Descriptor(cudnnBackendDescriptorType_t type) {
  cudnnBackendDescriptor_t address = nullptr;
  check(CUDNN_FUNCTION(cudnnBackendCreateDescriptor)(type, &address), "make a descriptor");
  owned_ = std::make_shared<Owned>(Owned{{}, {address, CUDNN_FUNCTION(cudnnBackendDestroyDescriptor)}});
}

cudnnBackendDescriptor_t Descriptor::get() const { return owned_->address.get(); }

Descriptor& Descriptor::set(Attribute attribute, Type type, int64_t count, const void* values) {
  const cudnnStatus_t status =
      CUDNN_FUNCTION(cudnnBackendSetAttribute)(get(), attribute, type, count, values);
  if (status != CUDNN_STATUS_SUCCESS) {
    check(status, fmt::format("set attribute {}", static_cast<int>(attribute)).c_str());
  }
  return *this;
}

Descriptor& Descriptor::set(Attribute attribute, const std::vector<int64_t>& values) {
  return set(attribute, CUDNN_TYPE_INT64, std::ssize(values), values.data());
}

Descriptor& Descriptor::set(Attribute attribute, const std::vector<Descriptor>& parts) {
  owned_->parts.insert(owned_->parts.end(), parts.begin(), parts.end());
  return set(attribute, CUDNN_TYPE_BACKEND_DESCRIPTOR, std::ssize(parts), addresses_of(parts).data());
}

Descriptor& Descriptor::finalize(const char* action) {
  check(CUDNN_FUNCTION(cudnnBackendFinalize)(get()), action);
  return *this;
}

bool Descriptor::try_finalize() {
  const cudnnStatus_t status = CUDNN_FUNCTION(cudnnBackendFinalize)(get());
  if (is_installation_fault(status)) check(status, "load its engines");
  return status == CUDNN_STATUS_SUCCESS;
}

int64_t Descriptor::read(Attribute attribute, Type type, int64_t most, void* values) const {
  int64_t count = 0;
  check(CUDNN_FUNCTION(cudnnBackendGetAttribute)(get(), attribute, type, most, &count, values),
        fmt::format("read attribute {}", static_cast<int>(attribute)).c_str());
  return values == nullptr ? count : std::min(count, most);
}

std::vector<Descriptor> Descriptor::parts(Attribute attribute, cudnnBackendDescriptorType_t type,
                                          int64_t most) const {
  if (most < 0) most = read(attribute, CUDNN_TYPE_BACKEND_DESCRIPTOR, 0, nullptr);
  std::vector<Descriptor> result;
  if (most == 0) return result;
  // cuDNN fills in descriptors that the caller has made.
  result.reserve(most);
  for (int64_t i = 0; i < most; ++i) result.emplace_back(type);
  const int64_t count = read(attribute, CUDNN_TYPE_BACKEND_DESCRIPTOR, most, addresses_of(result).data());
  result.erase(result.begin() + count, result.end());
  for (Descriptor& part : result) part.owned_->parts.push_back(*this);
  return result;
}

Handles::Handles() : runner_(make_handle()) {}

Handles::Loan Handles::borrow() {
  cudnnHandle_t handle = nullptr;
  if (const std::lock_guard lock(pool_mutex_); !pool_.empty()) {
    handle = pool_.back();
    pool_.pop_back();
  }
  return {handle != nullptr ? handle : make_handle(), [this](cudnnHandle_t returned) {
            const std::lock_guard lock(pool_mutex_);
            pool_.push_back(returned);
          }};
}

void Handles::execute(const Descriptor& plan, const Descriptor& arguments, cudaStream_t stream) {
  const std::lock_guard lock(runner_mutex_);
  shield_.queue(stream, [&](cudaStream_t target) {
    check(CUDNN_FUNCTION(cudnnSetStream)(runner_, target), "use the stream");
    check(CUDNN_FUNCTION(cudnnBackendExecute)(runner_, plan.get(), arguments.get()), "run the convolution");
  });
}

}  // namespace convtune::cudnn
