#pragma once

#include <nanobind/nanobind.h>

namespace convtune::python {

// Equal for two calls of an op only if they differ in nothing but their tensors' values and addresses. The
// arguments are tensors, integers, lists of integers and Nones. Python would take as long as a launch.
nanobind::bytes call_key(const nanobind::args& arguments);

}  // namespace convtune::python
