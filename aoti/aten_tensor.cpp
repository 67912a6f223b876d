#include "aoti/aten_tensor.h"

#include <array>

#include "base/error.h"

namespace convtune::aoti {
namespace {

void check(int32_t status) {
  if (status != 0) throw Error("a call of PyTorch's failed, for the reason above.");
}

template <class T>
T get(int32_t (*getter)(AtenHandle, T*), AtenHandle tensor) {
  T value{};
  check(getter(tensor, &value));
  return value;
}

std::optional<DType> our_type(int32_t type) {
  if (type == aoti_torch_dtype_float32()) return DType::f32;
  if (type == aoti_torch_dtype_float16()) return DType::f16;
  if (type == aoti_torch_dtype_bfloat16()) return DType::bf16;
  return std::nullopt;
}

}  // namespace

AtenTensor::AtenTensor(AtenHandle handle)
    : handle_(handle),
      type_(get(aoti_torch_get_dtype, handle)),
      device_type_(get(aoti_torch_get_device_type, handle)) {
  const auto rank = static_cast<std::size_t>(get(aoti_torch_get_dim, handle));
  const bool is_on_gpu = device_type_ == aoti_torch_device_type_cuda();
  memory_ = {.data = get(aoti_torch_get_data_ptr, handle),
             .sizes = {get(aoti_torch_get_sizes, handle), rank},
             .strides = {get(aoti_torch_get_strides, handle), rank},
             .type = our_type(type_),
             .device_type = is_on_gpu ? layers::TensorView::cuda : layers::TensorView::cpu,
             .device_index = get(aoti_torch_get_device_index, handle)};
}

AtenTensor AtenTensor::owning(AtenHandle handle) {
  std::unique_ptr<AtenTensorOpaque, Delete> owned(handle);
  AtenTensor tensor(handle);
  tensor.owned_ = std::move(owned);
  return tensor;
}

Stream AtenTensor::current_stream() const {
  void* stream = nullptr;
  if (memory_.is_on_gpu()) check(aoti_torch_get_current_cuda_stream(memory_.device_index, &stream));
  return stream;
}

AtenTensor AtenTensor::empty(std::span<const int64_t> sizes, const int64_t* strides, int32_t type) const {
  AtenHandle made = nullptr;
  check(aoti_torch_empty_strided(std::ssize(sizes), sizes.data(), strides, type, device_type_,
                                 memory_.device_index, &made));
  return owning(made);
}

AtenTensor AtenTensor::empty(const layers::Arrangement& arrangement) const {
  return empty(arrangement.sizes, arrangement.strides.data(), type_);
}

AtenTensor AtenTensor::bytes(int64_t count) const {
  const int64_t stride = 1;
  return empty({&count, 1}, &stride, aoti_torch_dtype_uint8());
}

AtenTensor AtenTensor::narrowed(std::size_t axis, int64_t first, int64_t count) const {
  std::vector<int64_t> sizes(memory_.sizes.begin(), memory_.sizes.end());
  sizes.at(axis) = count;
  AtenHandle view = nullptr;
  check(aoti_torch__reinterpret_tensor(handle_, std::ssize(sizes), sizes.data(), memory_.strides.data(),
                                       first * memory_.strides[axis], &view));
  return owning(view);
}

AtenTensor AtenTensor::as_floats(int64_t rows, int64_t columns) const {
  const std::array<int64_t, 2> sizes{rows, columns}, strides{columns, 1};
  AtenHandle view = nullptr;
  check(aoti_torch_create_tensor_from_blob(data(), 2, sizes.data(), strides.data(), 0,
                                           aoti_torch_dtype_float32(), device_type_, memory_.device_index,
                                           &view));
  return owning(view);
}

void AtenTensor::copy_from(const AtenTensor& other) const {
  check(aoti_torch_copy_(handle_, other.handle_, 0));
}

AtenTensor AtenTensor::copied(const layers::Arrangement& arrangement) const {
  AtenTensor copy = empty(arrangement);
  copy.copy_from(*this);
  return copy;
}

AtenTensor AtenTensor::operand(const layers::Arrangement& wanted) const {
  return memory_.is_arranged(wanted) ? AtenTensor(handle_) : copied(wanted);
}

AtenTensor AtenTensor::operand(bool channels_last, std::size_t alignment) const {
  return memory_.is_dense(channels_last, alignment) ? AtenTensor(handle_)
                                                    : copied(layers::dense(memory_.sizes, channels_last));
}

}  // namespace convtune::aoti
