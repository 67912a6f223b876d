#include "python/arrays.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <span>

#include "ops/spec.h"

namespace convtune::python {
namespace {

namespace nb = nanobind;
using Array = nb::ndarray<nb::ro>;
using Shape = std::vector<int64_t>;
using Order = std::vector<std::size_t>;  // an array's axes, from the slowest in memory to the fastest

std::span<const int64_t> shape_of(const Array& array) { return {array.shape_ptr(), array.ndim()}; }
std::span<const int64_t> strides_of(const Array& array) { return {array.stride_ptr(), array.ndim()}; }
std::string tuple_text(std::span<const int64_t> values) {
  return fmt::format("({})", fmt::join(values, ", "));
}

std::string type_name(const Array& array) {
  using Code = nb::dlpack::dtype_code;
  const nb::dlpack::dtype type = array.dtype();
  const std::string lanes = type.lanes == 1 ? "" : fmt::format("x{}", type.lanes);
  switch (static_cast<Code>(type.code)) {
    case Code::Float: return fmt::format("f{}{}", type.bits, lanes);
    case Code::Bfloat: return fmt::format("bf{}{}", type.bits, lanes);
    case Code::Int: return fmt::format("int{}{}", type.bits, lanes);
    case Code::UInt: return fmt::format("uint{}{}", type.bits, lanes);
    case Code::Complex: return fmt::format("complex{}{}", type.bits, lanes);
    case Code::Bool: return "bool";
    default: return fmt::format("DLPack type {}", type.code);
  }
}

std::string place_name(const Array& array) {
  switch (array.device_type()) {
    case nb::device::cpu::value:
    case nb::device::cuda_host::value: return "host";
    case nb::device::cuda::value:
    case nb::device::cuda_managed::value: return fmt::format("cuda:{}", array.device_id());
    default: return fmt::format("DLPack device type {}", array.device_type());
  }
}

Order row_major(std::size_t rank) {
  Order order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

// Of an array whose second axis counts channels.
Order channels_last_order(std::size_t rank) {
  Order order = row_major(rank);
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

Order weight_order(Weights::Layout layout, std::size_t rank) {
  if (layout == Weights::Layout::kcrs) return row_major(rank);
  Order order = channels_last_order(rank);
  if (layout == Weights::Layout::rsck) std::rotate(order.begin(), order.begin() + 1, order.end());
  return order;
}

bool is_dense(const Array& array, const Order& order) {
  int64_t stride = 1;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    if (array.shape(*axis) != 1 && array.stride(*axis) != stride) return false;
    stride *= shape_of(array)[*axis];
  }
  return true;
}

// Asked plainly, a library may order the default stream after its own, which would end a graph capture.
nb::object export_without_waiting(nb::handle object) {
  try {
    return object.attr("__dlpack__")(nb::arg("stream") = -1, nb::arg("max_version") = nb::make_tuple(1, 1));
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_Exception)) throw;
    return nb::borrow(object);  // nanobind knows other ways in, as for a tensor that requires a gradient
  }
}

}  // namespace

std::string Place::name() const { return is_host() ? "host" : fmt::format("cuda:{}", gpu); }

void* Arrays::tensor(std::string_view name, nb::handle object) {
  if (object.is_none()) return nullptr;
  const Tensor* wanted = problem_.find(name);
  const Array array =
      take(name, object, wanted != nullptr && wanted->role == Role::output ? Access::write : Access::read);
  if (wanted != nullptr) {
    if (type_name(array) != name_of(wanted->type))
      refuse(name,
             fmt::format("its type is {}, not {}. Convert it.", type_name(array), name_of(wanted->type)));
    check_shape(*wanted, array);
  }
  return const_cast<void*>(array.data());
}

Weights Arrays::weights(nb::handle object) {
  if (!problem_.has_weights()) refuse("weights", "the layer has none. Run it without any.");
  const Array array = take("weights", object, Access::read);
  constexpr std::array<std::string_view, 3> types{"f32", "f16", "bf16"};  // in the order of Weights::Type
  const auto* type = std::ranges::find(types, type_name(array));
  if (type == types.end()) {
    refuse("weights", fmt::format("its type is {}. Convert it to f32, f16 or bf16.", type_name(array)));
  }
  const Shape shape = weight_shape(problem_);
  if (!std::ranges::equal(shape_of(array), shape)) {
    refuse("weights",
           fmt::format("its shape is {}, not {}. Give it PyTorch's axes; a transposed view will do.",
                       tuple_text(shape_of(array)), tuple_text(shape)));
  }
  for (const auto layout : {Weights::Layout::kcrs, Weights::Layout::krsc, Weights::Layout::rsck}) {
    if (is_dense(array, weight_order(layout, shape.size()))) {
      return {array.data(), static_cast<Weights::Type>(type - types.begin()), layout};
    }
  }
  refuse("weights", fmt::format("its strides {} are not those of kcrs, krsc or rsck. Make it contiguous.",
                                tuple_text(strides_of(array))));
}

Workspace Arrays::workspace(nb::handle object) {
  const Array array = take("workspace", object, Access::write);
  if (!is_dense(array, row_major(array.ndim()))) refuse("workspace", "it is not dense. Make it contiguous.");
  return {const_cast<void*>(array.data()), array.nbytes()};
}

Arrays::Array Arrays::take(std::string_view name, nb::handle object, Access access) {
  const nb::object source = place_.is_host() ? nb::borrow(object) : export_without_waiting(object);
  Array array;
  if (nb::ndarray<> writable; access == Access::read) {
    nb::try_cast(source, array, false);
  } else if (nb::try_cast(source, writable, false)) {
    array = Array(writable);
  }
  if (!array.is_valid()) {
    refuse(name, fmt::format("this {} gives no {}DLPack array. Pass one of PyTorch, CuPy or NumPy.",
                             nb::inst_name(object).c_str(), access == Access::write ? "writable " : ""));
  }
  if (place_name(array) != place_.name()) {
    refuse(name, fmt::format("it is on {}, but the Dispatcher is on {}. Move it there.", place_name(array),
                             place_.name()));
  }
  return held_.emplace_back(std::move(array));
}

// PyTorch keeps channels as the second axis of a tensor that has them last in memory. That form is taken too.
void Arrays::check_shape(const Tensor& tensor, const Array& array) const {
  const std::string& name = tensor.name;
  const Shape shape = tensor.shape();
  const bool channels_last = tensor.role != Role::constant && tensor.layout == Layout::nhwc &&
                             tensor.axes.back().dim == Dim::channel;
  const bool same_shape = std::ranges::equal(shape_of(array), shape);
  if (same_shape && is_dense(array, row_major(shape.size()))) return;
  if (channels_last) {
    Shape channels_second = shape;
    std::rotate(channels_second.begin() + 1, channels_second.end() - 1, channels_second.end());
    if (std::ranges::equal(shape_of(array), channels_second)) {
      if (is_dense(array, channels_last_order(shape.size()))) return;
      refuse(name, fmt::format("its channels are not last in memory (shape {}, strides {}). Make it channels "
                               "last, or resolve the layer with layout=nchw.",
                               tuple_text(shape_of(array)), tuple_text(strides_of(array))));
    }
  }
  if (!same_shape) {
    refuse(name, fmt::format("its shape is {}, not {}. Resolve the layer that fits it.",
                             tuple_text(shape_of(array)), tuple_text(shape)));
  }
  refuse(name, fmt::format("it is not dense (shape {}, strides {}). Make it contiguous.", tuple_text(shape),
                           tuple_text(strides_of(array))));
}

void Arrays::refuse(std::string_view name, const std::string& cause) const {
  throw InputError(fmt::format("cannot use `{}` for '{}': {}", name, to_spec(problem_), cause));
}

}  // namespace convtune::python
