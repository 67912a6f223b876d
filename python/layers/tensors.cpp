#include "python/layers/tensors.h"

#include <nanobind/stl/vector.h>

#include <array>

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
  nb::object uint8 = module.attr("uint8");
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

// The usual way to a new tensor takes as long as a launch. The quick one knows only the current GPU.
bool is_on_current_gpu(const layers::TensorView& memory) {
  return memory.is_on_gpu() && nb::cast<int>(torch().current_gpu()) == memory.device_index;
}

std::optional<DType> type_of(nb::dlpack::dtype type) {
  using Code = nb::dlpack::dtype_code;
  const auto code = static_cast<Code>(type.code);
  if (code == Code::Float && type.bits == 32) return DType::f32;
  if (code == Code::Float && type.bits == 16) return DType::f16;
  if (code == Code::Bfloat && type.bits == 16) return DType::bf16;
  return std::nullopt;
}

}  // namespace

ArrangementTuples::ArrangementTuples(const Arrangement& arrangement)
    : sizes(nb::tuple(nb::cast(arrangement.sizes))), strides(nb::tuple(nb::cast(arrangement.strides))) {}

TorchTensor::TorchTensor(nb::handle object) : object_(object) {
  if (torch().table->view_of(object.ptr(), &view_) != 0) throw nb::python_error();
  const auto rank = static_cast<std::size_t>(view_.ndim);
  memory_ = {.data = static_cast<std::byte*>(view_.data) + view_.byte_offset,
             .sizes = {view_.shape, rank},
             .strides = {view_.strides, rank},
             .type = type_of(view_.dtype),
             .device_type = view_.device.device_type,
             .device_index = view_.device.device_id};
}

Stream TorchTensor::current_stream() const {
  return memory_.is_on_gpu() ? PyLong_AsVoidPtr(torch().current_stream(view_.device.device_id).ptr())
                             : nullptr;
}

bool TorchTensor::is_capturing() const {
  return memory_.is_on_gpu() &&
         nb::cast<bool>(torch().module.attr("cuda").attr("is_current_stream_capturing")());
}

void TorchTensor::synchronize_device() const {
  if (memory_.is_on_gpu()) torch().module.attr("cuda").attr("synchronize")(view_.device.device_id);
}

Operand TorchTensor::operand(bool channels_last, std::size_t alignment) const {
  if (memory_.is_dense(channels_last, alignment)) return {nb::borrow(object_), data()};
  const char* format = !channels_last    ? "contiguous_format"
                       : view_.ndim == 4 ? "channels_last"
                                         : "channels_last_3d";
  const nb::object copy = object_.attr("clone")("memory_format"_a = torch().module.attr(format));
  return {copy, TorchTensor(copy).data()};
}

Operand TorchTensor::operand(const Arrangement& wanted) const {
  if (memory_.is_arranged(wanted)) return {nb::borrow(object_), data()};
  Operand copy = empty(ArrangementTuples(wanted));
  copy.tensor.attr("copy_")(object_);
  return copy;
}

Operand TorchTensor::empty(const ArrangementTuples& arrangement) const {
  const nb::handle size = arrangement.sizes, strides = arrangement.strides;
  static const nb::handle dtype = interned("dtype"), new_empty_strided = interned("new_empty_strided");
  const nb::object made = is_on_current_gpu(memory_)
                              ? torch().empty_on_current_gpu(size, strides, object_.attr(dtype))
                              : object_.attr(new_empty_strided)(size, strides);
  return {made, TorchTensor(made).data()};
}

Operand TorchTensor::bytes(int64_t count) const {
  const nb::object made =
      is_on_current_gpu(memory_)
          ? torch().empty_on_current_gpu(nb::make_tuple(count), nb::make_tuple(1), torch().uint8)
          : torch().module.attr("empty")(count, "dtype"_a = torch().uint8,
                                         "device"_a = object_.attr("device"));
  return {made, TorchTensor(made).data()};
}

Operand TorchTensor::scratch(int64_t count) const {
  if (count == 0) return {};
  Operand made = bytes(count + workspace_alignment);
  made.data = layers::aligned_as_workspace(made.data);
  return made;
}

}  // namespace convtune::python
