#include "runtime/layers/tensor_view.h"

#include <algorithm>
#include <numeric>

#include "plan/plan.h"

namespace convtune::layers {

Arrangement dense(std::span<const int64_t> sizes, bool channels_last) {
  Arrangement arrangement;
  arrangement.sizes.assign(sizes.begin(), sizes.end());
  arrangement.strides.resize(sizes.size());
  int64_t elements = channels_last ? sizes[1] : 1;
  for (std::size_t axis = sizes.size(); axis-- > 0;) {
    const bool is_innermost = channels_last && axis == 1;
    arrangement.strides[axis] = is_innermost ? 1 : elements;
    if (!is_innermost) elements *= sizes[axis];
  }
  return arrangement;
}

void* aligned_as_workspace(void* memory) {
  const auto address = reinterpret_cast<int64_t>(memory);
  return static_cast<std::byte*>(memory) + (round_up(address, workspace_alignment) - address);
}

Arrangement::Arrangement(const Tensor& tensor, int64_t channels, int64_t more_frames)
    : sizes(tensor.shape()), strides(tensor.strides()) {
  if (tensor.layout == Layout::nhwc) {
    for (auto* axes : {&sizes, &strides}) std::rotate(axes->begin() + 1, axes->end() - 1, axes->end());
  }
  if (channels > sizes[1] || more_frames > 0) {
    sizes[1] = std::max(sizes[1], channels);
    sizes[2] += more_frames;
    // A spec forgets the strides of axes of one element.
    strides = dense(sizes, true).strides;
  }
  // An axis that repeats one value needs room for one.
  for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
    if (strides[axis] == 0) sizes[axis] = 1;
  }
}

bool TensorView::holds(int64_t elements, DType wanted) const {
  return type == wanted && std::reduce(sizes.begin(), sizes.end(), int64_t{1}, std::multiplies()) == elements;
}

bool TensorView::is_dense(bool channels_last, std::size_t alignment) const {
  const int last = static_cast<int>(sizes.size()) - 1;
  int64_t elements = 1;
  for (int place = last; place >= 0; --place) {
    const int axis = !channels_last || place == 0 ? place : place == last ? 1 : place + 1;
    if (sizes[axis] != 1 && strides[axis] != elements) return false;
    elements *= sizes[axis];
  }
  return reinterpret_cast<std::uintptr_t>(data) % alignment == 0;
}

bool TensorView::is_arranged(const Arrangement& wanted) const {
  if (!std::ranges::equal(sizes, wanted.sizes)) return false;
  for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
    if (sizes[axis] != 1 && strides[axis] != wanted.strides[axis]) return false;
  }
  return reinterpret_cast<std::uintptr_t>(data) % widest_vector_bytes == 0;
}

CallKey TensorView::key(int settings) const {
  CallKey key{device_type, device_index, settings};
  std::copy_n(sizes.begin(), std::min<std::size_t>(sizes.size(), 5), key.begin() + 3);
  return key;
}

}  // namespace convtune::layers
