#include "python/handles/arrays.h"

#include <fmt/format.h>
#include <nanobind/stl/string_view.h>

#include <algorithm>
#include <numeric>
#include <span>

#include "ops/spec.h"
#include "runtime/handle_state.h"

namespace convtune::python {
namespace {

namespace nb = nanobind;
using Array = nb::ndarray<nb::ro>;
using Shape = std::vector<int64_t>;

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
    case Code::Float8_E4M3FN: return "e4m3" + lanes;
    case Code::Int: return fmt::format("i{}{}", type.bits, lanes);
    case Code::UInt: return fmt::format("u{}{}", type.bits, lanes);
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

bool has_stride(const Array& array, std::size_t axis, int64_t stride) {
  return array.shape(axis) == 1 || array.stride(axis) == stride;
}

// Whether the axes from `first` on count as one, with this stride.
bool is_evenly_spaced(const Array& array, std::size_t first, int64_t stride) {
  for (std::size_t axis = array.ndim(); axis-- > first; stride *= shape_of(array)[axis]) {
    if (!has_stride(array, axis, stride)) return false;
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

[[noreturn]] void refuse(const Problem& problem, std::string_view name, const std::string& cause) {
  throw InputError(fmt::format("cannot use `{}` for '{}': {}", name, to_spec(problem), cause));
}

std::string no_array(nb::handle object, std::string_view kind) {
  if (nb::getattr(object, "is_quantized", nb::none()).is(Py_True))
    return "a quantised tensor of PyTorch gives no DLPack array. Pass its int_repr().";
  return fmt::format("this {} gives no {}DLPack array. Pass one of PyTorch, CuPy or NumPy.",
                     nb::inst_name(object).c_str(), kind);
}

void check_type(const Problem& problem, const Tensor& tensor, const Array& array) {
  if (type_name(array) == name_of(tensor.type)) return;
  refuse(problem, tensor.name,
         fmt::format("its type is {}, not {}. Convert it.", type_name(array), name_of(tensor.type)));
}

// In the order of the tensor's axes. PyTorch keeps channels as the second axis of a tensor that has them last
// in memory. That form is taken too.
Shape strides_in_layout(const Problem& problem, const Tensor& tensor, const Array& array) {
  const Shape wanted = tensor.shape();
  Shape shape(shape_of(array).begin(), shape_of(array).end());
  Shape strides(strides_of(array).begin(), strides_of(array).end());
  const bool fits = shape == wanted;
  const bool channels_last = shape.size() > 2 &&
                             (tensor.has_pixels() || tensor.like == Like::weight_gradient) &&
                             tensor.layout == Layout::nhwc && tensor.axes.back().dim == Dim::channel;
  if (channels_last && !(fits && (strides.back() == 1 || shape.back() == 1))) {
    std::rotate(shape.begin() + 1, shape.begin() + 2, shape.end());
    if (shape == wanted && (strides[1] == 1 || shape.back() == 1)) {
      std::rotate(strides.begin() + 1, strides.begin() + 2, strides.end());
      return strides;
    }
    if (shape == wanted && !fits) {
      refuse(problem, tensor.name,
             fmt::format("its channels are not last in memory (shape {}, strides {}). Make it channels "
                         "last, or resolve the layer with layout=nchw.",
                         tuple_text(shape_of(array)), tuple_text(strides)));
    }
  }
  if (fits) return strides;
  refuse(problem, tensor.name,
         fmt::format("its shape is {}, not {}. Resolve the layer that fits it.", tuple_text(shape_of(array)),
                     tuple_text(wanted)));
}

// The problem is not canonical afterwards.
void set_view(Problem& problem, std::string_view name, const Array& array) {
  Tensor& tensor = *std::ranges::find(problem.tensors, name, &Tensor::name);
  Shape strides = strides_in_layout(problem, tensor, array);
  for (std::size_t a = 0; a < strides.size(); ++a) {
    if (tensor.axes[a].extent == 1) strides[a] = 0;  // libraries put anything there
  }
  tensor.view = {strides, std::gcd(reinterpret_cast<int64_t>(array.data()), int64_t{widest_vector_bytes})};
}

}  // namespace

std::string Place::name() const { return is_host() ? "host" : fmt::format("cuda:{}", gpu); }

void* Arrays::tensor(std::string_view name, nb::handle object) {
  if (object.is_none()) return nullptr;
  const Tensor* wanted = problem_.find(name);
  const Array array =
      take(name, object, wanted != nullptr && wanted->role == Role::output ? Access::write : Access::read);
  if (wanted != nullptr) {
    check_type(problem_, *wanted, array);
    const bool is_scalar = wanted->quantizer && wanted->elements() == 1 && array.ndim() == 0;
    if (!is_scalar) check_strides(*wanted, array);
  }
  return const_cast<void*>(array.data());
}

Weights Arrays::weights(nb::handle object, int stage) {
  const Problem& layer = problem_.stage(stage);
  const std::string name = stage == 0 ? "weights" : fmt::format("weights_{}", stage);
  if (layer.is_chain())
    refuse(problem_, name, "it is a chain. Give a list to pack_stages() or refill_stages().");
  if (!layer.has_weights()) refuse(problem_, name, "the layer has none. Run it without any.");
  const Array array = take(name, object, Access::read);
  const auto* type =
      std::ranges::find(weight_types, type_name(array), [](DType each) { return name_of(each); });
  if (type == weight_types.end()) {
    const DType wanted = problem_.weight_type();
    refuse(problem_, name,
           fmt::format("its type is {}. Convert it to {}.", type_name(array),
                       is_float(wanted) ? "f32, f16 or bf16" : name_of(wanted)));
  }
  const Shape shape = weight_shape(layer);
  if (!std::ranges::equal(shape_of(array), shape)) {
    refuse(problem_, name,
           fmt::format("its shape is {}, not {}. Give it PyTorch's axes; a transposed view will do.",
                       tuple_text(shape_of(array)), tuple_text(shape)));
  }
  for (const auto layout : {Weights::Layout::kcrs, Weights::Layout::krsc, Weights::Layout::rsck}) {
    const auto [a, b, tap] = weight_strides(layer, static_cast<WeightLayout>(layout));
    if (has_stride(array, 0, a) && has_stride(array, 1, b) && is_evenly_spaced(array, 2, tap))
      return {array.data(), static_cast<Weights::Type>(type - weight_types.begin()), layout};
  }
  refuse(problem_, name,
         fmt::format("its strides {} are not those of kcrs, krsc or rsck. Make it contiguous.",
                     tuple_text(strides_of(array))));
}

std::vector<Weights> Arrays::weights_of_stages(const std::vector<nb::object>& objects) {
  if (!problem_.is_chain())
    refuse(problem_, "stages", "it is no chain. Give its weights to pack() or refill().");
  if (std::ssize(objects) != problem_.count(Like::weights)) {
    refuse(problem_, "stages",
           fmt::format("it holds {} arrays, not {}. Give the weights of each stage.", objects.size(),
                       problem_.count(Like::weights)));
  }
  std::vector<Weights> all(objects.size());
  for (int s = 0; s < std::ssize(all); ++s) all[s] = weights(objects[s], s + 1);
  return all;
}

Workspace Arrays::workspace(nb::handle object) {
  const Array array = take("workspace", object, Access::write);
  if (!is_evenly_spaced(array, 0, 1)) refuse(problem_, "workspace", "it is not dense. Make it contiguous.");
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
  if (!array.is_valid()) refuse(problem_, name, no_array(object, access == Access::write ? "writable " : ""));
  if (place_name(array) != place_.name()) {
    refuse(problem_, name,
           fmt::format("it is on {}, but the Dispatcher is on {}. Move it there.", place_name(array),
                       place_.name()));
  }
  return held_.emplace_back(std::move(array));
}

void Arrays::check_strides(const Tensor& tensor, const Array& array) const {
  const Shape strides = strides_in_layout(problem_, tensor, array);
  const auto fits = [](const TensorAxis& axis, int64_t stride) {
    return axis.extent == 1 || axis.stride == stride;
  };
  if (std::ranges::equal(tensor.axes, strides, fits)) return;
  std::string remedy = "Make it contiguous.";
  try {
    if (tensor.has_pixels() && problem_.op != Op::wgrad) {
      Problem fitting = problem_;
      set_view(fitting, tensor.name, array);
      remedy = fmt::format("Resolve '{}', as convtune.spec_for() gives it, or copy the array.",
                           to_spec(canonical(fitting)));
    }
  } catch (const InputError& error) {
    remedy = fmt::format("No spec fits it: {}", error.what());
  }
  refuse(problem_, tensor.name,
         fmt::format("its strides are {} in elements, but the layer's are {}. {}", tuple_text(strides),
                     tuple_text(tensor.strides()), remedy));
}

Problem with_views_of(Problem problem, const nb::kwargs& arrays) {
  for (const auto [key, object] : arrays) {
    const auto name = nb::cast<std::string_view>(key);
    const Tensor* tensor = problem.find(name);
    if (tensor == nullptr || !tensor->has_pixels() || tensor->like == Like::gradient)
      refuse(problem, name, "the layer has no tensor of that name that can be a view. Leave it out.");
    Array array;
    if (!nb::try_cast(export_without_waiting(object), array, false))
      refuse(problem, name, no_array(object, ""));
    check_type(problem, *tensor, array);
    set_view(problem, name, array);
  }
  return canonical(problem);
}

}  // namespace convtune::python
