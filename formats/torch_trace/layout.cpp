#include "formats/torch_trace/layout.h"

#include "formats/common/geometry.h"

namespace convtune {
namespace {

// PyTorch's suggest_memory_format(): each axis must step over the one inside it, in the order channels,
// width, height, depth, batch. Axes of size 1 count too. Products are in floating point, where they cannot
// overflow.
bool is_channels_last(const TorchTensor& tensor) {
  if (tensor.strides.empty() || tensor.strides[1] == 0) return false;
  const auto stride = [&](std::size_t axis) { return static_cast<double>(tensor.strides[axis]); };
  const auto reach = [&](std::size_t axis) { return stride(axis) * static_cast<double>(tensor.sizes[axis]); };
  double inner = reach(1);
  for (std::size_t axis = tensor.sizes.size() - 1; axis >= 2; --axis) {
    if (stride(axis) < inner) return false;
    inner = reach(axis);
  }
  // One value for each batch item is in no order at all.
  return inner != stride(1) && stride(0) >= inner;
}

// As unsqueeze(2) does it.
TorchTensor with_unit_height(TorchTensor tensor) {
  if (tensor.strides.empty()) return tensor;
  int64_t stride = 0;
  if (__builtin_mul_overflow(tensor.sizes[2], tensor.strides[2], &stride)) return {};
  tensor.sizes.insert(tensor.sizes.begin() + 2, 1);
  tensor.strides.insert(tensor.strides.begin() + 2, stride);
  return tensor;
}

}  // namespace

Layout torch_layout(const TorchTensor& input, const TorchTensor& weights) {
  if (input.sizes.size() > 3)
    return is_channels_last(input) || is_channels_last(weights) ? Layout::nhwc : Layout::nchw;
  // A 1D layer runs as a 2D one, after its input is made contiguous. That leaves the strides of an input that
  // already is, even where a size of 1 lets them say channels last.
  const bool input_leads =
      is_dense(input.sizes, input.strides, Layout::nchw) && is_channels_last(with_unit_height(input));
  return input_leads || is_channels_last(with_unit_height(weights)) ? Layout::nhwc : Layout::nchw;
}

}  // namespace convtune
