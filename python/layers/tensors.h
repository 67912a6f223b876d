// PyTorch's tensors, without its headers. They are read through DLPack's C exchange table, which takes a
// tenth of the time of an attribute, and made by calling Python.
#pragma once

#include <nanobind/ndarray.h>

#include "device/common/device.h"
#include "runtime/layers/tensor_view.h"

namespace convtune::python {

using layers::Arrangement;
using layers::CallKey;

// Whether PyTorch allows TF32, and whether it asks for determinism.
using Flags = std::pair<bool, bool>;

// A tensor that a kernel can read: aligned, and with the strides that it expects.
struct Operand {
  nanobind::object tensor;
  void* data = nullptr;
};

// An Arrangement as Python takes it.
struct ArrangementTuples {
  explicit ArrangementTuples(const Arrangement& arrangement);

  nanobind::object sizes, strides;
};

// Takes a number of bytes and a torch.device, and returns a tensor that outlasts any CUDA graph's pool.
using AllocateLasting = nanobind::callable;

class TorchTensor {
 public:
  explicit TorchTensor(nanobind::handle object);

  const nanobind::dlpack::dltensor& view() const { return view_; }
  const layers::TensorView& memory() const { return memory_; }
  void* data() const { return memory_.data; }
  CallKey key(Flags flags) const { return memory_.key((flags.first ? 2 : 0) + (flags.second ? 1 : 0)); }
  Stream current_stream() const;
  bool is_capturing() const;
  void synchronize_device() const;

  // The tensor itself if it is fit, and otherwise a copy.
  Operand operand(bool channels_last, std::size_t alignment = 16) const;
  Operand operand(const Arrangement& wanted) const;

  // New tensors on its device, from PyTorch's allocator. The first has its type too.
  Operand empty(const ArrangementTuples& arrangement) const;
  Operand bytes(int64_t count) const;
  Operand scratch(int64_t count) const;  // aligned as a workspace; empty for 0 bytes

 private:
  nanobind::handle object_;
  nanobind::dlpack::dltensor view_;
  layers::TensorView memory_;
};

// For attributes that each call reads. It is never freed, since the interpreter ends before the statics do.
inline nanobind::handle interned(const char* name) { return PyUnicode_InternFromString(name); }

}  // namespace convtune::python
