#include "python/layers/tensors.h"

#include <nanobind/stl/vector.h>

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "plan/plan.h"

namespace convtune::python {
namespace {

namespace nb = nanobind;
using namespace nb::literals;

// DLPackExchangeAPI, as far as we call it. Debian's dlpack.h is older than this table.
struct ExchangeTable {
  std::uint32_t major_version, minor_version;
  const ExchangeTable* earlier;
  std::array<void (*)(), 3> owning_functions;
  int (*view_of)(void* object, nb::dlpack::dltensor* view);
};

struct Torch {
  nb::object module = nb::module_::import_("torch");
  nb::object core = module.attr("_C");
  nb::object empty_on_current_gpu = core.attr("_dynamo").attr("guards").attr("_empty_strided_cuda");
  // Builds without CUDA lack these two.
  nb::object current_gpu = nb::getattr(core, "_cuda_getDevice", nb::none());
  nb::object current_stream = nb::getattr(core, "_cuda_getCurrentRawStream", nb::none());
  const ExchangeTable* table = static_cast<const ExchangeTable*>(
      PyCapsule_GetPointer(nb::getattr(module.attr("Tensor"), "__dlpack_c_exchange_api__", nb::none()).ptr(),
                           "dlpack_exchange_api"));
};

// The GIL guards it. A static's own lock could deadlock with the import, which may let go of the GIL.
const Torch& torch() {
  static const Torch* found = nullptr;
  if (found != nullptr) return *found;
  auto fresh = std::make_unique<Torch>();
  if (fresh->table == nullptr || fresh->table->major_version != 1 || fresh->table->view_of == nullptr) {
    PyErr_Clear();
    throw Error("this PyTorch lacks version 1 of DLPack's C exchange table. Use PyTorch 2.11.");
  }
  return *(found = fresh.release());
}

}  // namespace

Arrangement::Arrangement(const Tensor& tensor, int64_t channels, int64_t more_frames)
    : sizes(tensor.shape()), strides(tensor.strides()) {
  if (tensor.layout == Layout::nhwc) {
    for (auto* axes : {&sizes, &strides}) std::rotate(axes->begin() + 1, axes->end() - 1, axes->end());
  }
  if (channels > sizes[1] || more_frames > 0) {
    sizes[1] = std::max(sizes[1], channels);
    sizes[2] += more_frames;
    // A spec forgets the strides of axes of one element.
    int64_t stride = sizes[1];
    for (std::size_t axis = sizes.size(); axis-- > 2; stride *= sizes[axis]) strides[axis] = stride;
    strides[0] = stride;
  }
  // An axis that repeats one value needs room for one.
  for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
    if (strides[axis] == 0) sizes[axis] = 1;
  }
  size_tuple = nb::tuple(nb::cast(sizes));
  stride_tuple = nb::tuple(nb::cast(strides));
}

TorchTensor::TorchTensor(nb::handle object) : object_(object) {
  if (torch().table->view_of(object.ptr(), &view_) != 0) throw nb::python_error();
}

bool TorchTensor::holds(int64_t elements, DType type) const {
  using Code = nb::dlpack::dtype_code;
  const Code code = type == DType::bf16 ? Code::Bfloat : Code::Float;
  return view_.dtype.code == static_cast<std::uint8_t>(code) && view_.dtype.bits == 8 * size_of(type) &&
         std::reduce(view_.shape, view_.shape + view_.ndim, int64_t{1}, std::multiplies()) == elements;
}

bool TorchTensor::is_beside(const TorchTensor& other) const {
  return is_on_gpu() == other.is_on_gpu() && view_.device.device_id == other.view_.device.device_id;
}

CallKey TorchTensor::key(Flags flags) const {
  CallKey key{view_.device.device_type, view_.device.device_id,
              (flags.first ? 2 : 0) + (flags.second ? 1 : 0)};
  std::copy_n(view_.shape, std::min(view_.ndim, 5), key.begin() + 3);
  return key;
}

Stream TorchTensor::current_stream() const {
  return is_on_gpu() ? PyLong_AsVoidPtr(torch().current_stream(view_.device.device_id).ptr()) : nullptr;
}

bool TorchTensor::is_capturing() const {
  return is_on_gpu() && nb::cast<bool>(torch().module.attr("cuda").attr("is_current_stream_capturing")());
}

void TorchTensor::synchronize_device() const {
  if (is_on_gpu()) torch().module.attr("cuda").attr("synchronize")(view_.device.device_id);
}

bool TorchTensor::is_dense(bool channels_last) const {
  int64_t elements = 1;
  for (int place = view_.ndim - 1; place >= 0; --place) {
    const int axis = !channels_last || place == 0 ? place : place == view_.ndim - 1 ? 1 : place + 1;
    if (view_.shape[axis] != 1 && view_.strides[axis] != elements) return false;
    elements *= view_.shape[axis];
  }
  return true;
}

Operand TorchTensor::operand(bool channels_last, std::size_t alignment) const {
  if (is_dense(channels_last) && reinterpret_cast<std::uintptr_t>(data()) % alignment == 0)
    return {nb::borrow(object_), data()};
  const char* format = !channels_last    ? "contiguous_format"
                       : view_.ndim == 4 ? "channels_last"
                                         : "channels_last_3d";
  const nb::object copy = object_.attr("clone")("memory_format"_a = torch().module.attr(format));
  return {copy, TorchTensor(copy).data()};
}

bool TorchTensor::is_arranged(const Arrangement& wanted) const {
  if (!std::equal(view_.shape, view_.shape + view_.ndim, wanted.sizes.begin(), wanted.sizes.end()))
    return false;
  for (int axis = 0; axis < view_.ndim; ++axis) {
    if (view_.shape[axis] != 1 && view_.strides[axis] != wanted.strides[axis]) return false;
  }
  return reinterpret_cast<std::uintptr_t>(data()) % widest_vector_bytes == 0;
}

Operand TorchTensor::operand(const Arrangement& wanted) const {
  if (is_arranged(wanted)) return {nb::borrow(object_), data()};
  Operand copy = empty(wanted);
  copy.tensor.attr("copy_")(object_);
  return copy;
}

Operand TorchTensor::empty(const Arrangement& arrangement) const {
  const nb::handle size = arrangement.size_tuple, strides = arrangement.stride_tuple;
  static const nb::handle dtype = interned("dtype"), new_empty_strided = interned("new_empty_strided");
  // The usual way takes as long as the launch. The quick one knows only the current GPU.
  const bool is_current = is_on_gpu() && nb::cast<int>(torch().current_gpu()) == view_.device.device_id;
  const nb::object made = is_current ? torch().empty_on_current_gpu(size, strides, object_.attr(dtype))
                                     : object_.attr(new_empty_strided)(size, strides);
  return {made, TorchTensor(made).data()};
}

Operand TorchTensor::bytes(int64_t count) const {
  const nb::object made = torch().module.attr("empty")(count, "dtype"_a = torch().module.attr("uint8"),
                                                       "device"_a = object_.attr("device"));
  return {made, TorchTensor(made).data()};
}

Operand TorchTensor::scratch(int64_t count) const {
  if (count == 0) return {};
  // On the CPU, PyTorch aligns to only 64 bytes.
  Operand made = bytes(count + workspace_alignment);
  const auto address = reinterpret_cast<int64_t>(made.data);
  made.data = static_cast<std::byte*>(made.data) + (round_up(address, workspace_alignment) - address);
  return made;
}

}  // namespace convtune::python
