#pragma once

#include <nanobind/nanobind.h>

namespace convtune::python {

// Binds runtime/packing/, for the PyTorch layer.
void bind_packing(nanobind::module_& module);

}  // namespace convtune::python
