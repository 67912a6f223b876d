#pragma once

#include <memory>

#include "aoti/torch_abi.h"
#include "device/common/device.h"
#include "runtime/layers/tensor_view.h"

namespace convtune::aoti {

// A tensor of PyTorch's. Those that it makes are on its device, from PyTorch's allocator, and own their
// handles.
class AtenTensor {
 public:
  AtenTensor() = default;
  // The handle stays the caller's.
  explicit AtenTensor(AtenHandle handle);

  const layers::TensorView& memory() const { return memory_; }
  void* data() const { return memory_.data; }
  Stream current_stream() const;
  // Hands a made tensor to the compiled model.
  AtenHandle release() { return owned_.release(); }

  AtenTensor empty(const layers::Arrangement& arrangement) const;  // of its type
  AtenTensor bytes(int64_t count) const;
  AtenTensor narrowed(std::size_t axis, int64_t first, int64_t count) const;
  // Its first bytes as a dense f32 matrix, valid while it lives.
  AtenTensor as_floats(int64_t rows, int64_t columns) const;
  void copy_from(const AtenTensor& other) const;

  // The tensor itself if a kernel can read it, and otherwise a copy.
  AtenTensor operand(const layers::Arrangement& wanted) const;
  AtenTensor operand(bool channels_last, std::size_t alignment) const;

 private:
  struct Delete {
    void operator()(AtenHandle handle) const { aoti_torch_delete_tensor_object(handle); }
  };

  static AtenTensor owning(AtenHandle handle);
  AtenTensor empty(std::span<const int64_t> sizes, const int64_t* strides, int32_t type) const;
  AtenTensor copied(const layers::Arrangement& arrangement) const;

  AtenHandle handle_ = nullptr;
  std::unique_ptr<AtenTensorOpaque, Delete> owned_;
  layers::TensorView memory_;
  int32_t type_ = 0, device_type_ = 0;
};

}  // namespace convtune::aoti
