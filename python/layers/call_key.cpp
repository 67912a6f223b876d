#include "python/layers/call_key.h"

#include <vector>

#include "python/layers/tensors.h"

namespace convtune::python {

namespace nb = nanobind;

nb::bytes call_key(const nb::args& arguments) {
  std::vector<int64_t> words;
  words.reserve(128);
  for (const nb::handle argument : arguments) {
    const std::size_t start = words.size();
    if (PyLong_Check(argument.ptr())) {
      words.push_back(PyLong_AsLongLong(argument.ptr()));
    } else if (nb::isinstance<nb::list>(argument)) {
      for (const nb::handle item : nb::borrow<nb::list>(argument)) words.push_back(nb::cast<int64_t>(item));
    } else if (!argument.is_none()) {
      const TorchTensor tensor(argument);
      const auto& view = tensor.view();
      words.insert(words.end(), {view.device.device_type, view.device.device_id, view.dtype.code,
                                 view.dtype.bits, view.dtype.lanes});
      words.insert(words.end(), view.shape, view.shape + view.ndim);
      words.insert(words.end(), view.strides, view.strides + view.ndim);
    }
    words.push_back(static_cast<int64_t>(words.size() - start));
  }
  return nb::bytes(words.data(), words.size() * sizeof(int64_t));
}

}  // namespace convtune::python
