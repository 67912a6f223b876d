// What a layer must know of a framework's tensor. Axes are in PyTorch's order, whatever the layout.
#pragma once

#include <array>
#include <optional>
#include <span>
#include <vector>

#include "ops/tensor.h"

namespace convtune::layers {

// What decides a layer's kernel: the device's two numbers, the framework's settings, and the input's shape.
using CallKey = std::array<int64_t, 8>;

// The sizes and strides that a kernel expects.
struct Arrangement {
  Arrangement() = default;
  // With `channels` or `more_frames`, it is the larger tensor in nhwc of which `tensor` is a range.
  explicit Arrangement(const Tensor& tensor, int64_t channels = 0, int64_t more_frames = 0);

  std::vector<int64_t> sizes, strides;
};

// Strides without gaps for these sizes.
Arrangement dense(std::span<const int64_t> sizes, bool channels_last);

// The first address in it that may start a workspace. On the CPU, PyTorch aligns to only 64 bytes.
void* aligned_as_workspace(void* memory);

// Valid while the tensor lives.
struct TensorView {
  static constexpr int cpu = 1, cuda = 2;  // two of the types of device, as DLPack numbers them

  void* data = nullptr;
  std::span<const int64_t> sizes, strides;
  std::optional<DType> type;  // none if no kernel takes it
  int device_type = cpu;
  int device_index = 0;

  bool is_on_gpu() const { return device_type == cuda; }
  bool is_beside(const TensorView& other) const {
    return device_type == other.device_type && device_index == other.device_index;
  }
  bool holds(int64_t elements, DType wanted) const;
  // Whether a kernel can read it where it is.
  bool is_dense(bool channels_last, std::size_t alignment) const;
  bool is_arranged(const Arrangement& wanted) const;
  CallKey key(int settings) const;
};

}  // namespace convtune::layers
