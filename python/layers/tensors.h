// PyTorch's tensors, without its headers. They are read through DLPack's C exchange table, which takes a
// tenth of the time of an attribute, and made by calling Python.
#pragma once

#include <nanobind/ndarray.h>

#include <array>
#include <vector>

#include "device/common/device.h"
#include "ops/problem.h"

namespace convtune::python {

// Whether PyTorch allows TF32, and whether it asks for determinism.
using Flags = std::pair<bool, bool>;
// What decides a layer's kernel: the device, the Flags, and the input's shape.
using CallKey = std::array<int64_t, 8>;

// A tensor that a kernel can read: aligned, and with the strides that it expects.
struct Operand {
  nanobind::object tensor;
  void* data = nullptr;
};

// A tensor's sizes and strides, with PyTorch's axes.
struct Arrangement {
  Arrangement() = default;
  // With `channels` or `more_frames`, it is the larger tensor in nhwc of which `tensor` is a range.
  explicit Arrangement(const Tensor& tensor, int64_t channels = 0, int64_t more_frames = 0);

  std::vector<int64_t> sizes, strides;
  nanobind::object size_tuple, stride_tuple;
};

// Takes a number of bytes and a torch.device, and returns a tensor that outlasts any CUDA graph's pool.
using AllocateLasting = nanobind::callable;

class TorchTensor {
 public:
  explicit TorchTensor(nanobind::handle object);

  const nanobind::dlpack::dltensor& view() const { return view_; }
  void* data() const { return static_cast<std::byte*>(view_.data) + view_.byte_offset; }
  int64_t stride(int axis) const { return view_.strides[axis]; }
  bool holds(int64_t elements, DType type) const;
  bool is_beside(const TorchTensor& other) const;  // on its device
  CallKey key(Flags flags) const;
  Stream current_stream() const;
  bool is_capturing() const;
  void synchronize_device() const;

  // The tensor itself if it is fit, and otherwise a copy.
  Operand operand(bool channels_last, std::size_t alignment = 16) const;
  Operand operand(const Arrangement& wanted) const;
  bool is_arranged(const Arrangement& wanted) const;

  // New tensors on its device, from PyTorch's allocator. The first has its type too.
  Operand empty(const Arrangement& arrangement) const;
  Operand bytes(int64_t count) const;
  Operand scratch(int64_t count) const;  // aligned as a workspace; empty for 0 bytes

 private:
  bool is_dense(bool channels_last) const;
  bool is_on_gpu() const { return view_.device.device_type == nanobind::device::cuda::value; }

  nanobind::handle object_;
  nanobind::dlpack::dltensor view_;
};

// For attributes that each call reads. It is never freed, since the interpreter ends before the statics do.
inline nanobind::handle interned(const char* name) { return PyUnicode_InternFromString(name); }

}  // namespace convtune::python
