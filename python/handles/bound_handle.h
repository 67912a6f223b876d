#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>
#include <memory>
#include <optional>

#include "convtune/handle.h"
#include "python/handles/arrays.h"

namespace convtune::python {

using Address = std::uintptr_t;

template <class T = void>
T* at(Address address) {
  return reinterpret_cast<T*>(address);  // NOLINT(performance-no-int-to-ptr): Python has only integers
}

// Python's `Handle`.
struct BoundHandle {
  Handle handle;
  Problem problem;
  std::shared_ptr<const Place> place;
};

// Only on the host: a GPU's launch is too short to be worth the GIL's release.
[[nodiscard]] inline std::optional<nanobind::gil_scoped_release> release_gil_to_run(
    const BoundHandle& bound) {
  if (!bound.place->is_host()) return std::nullopt;
  return std::optional<nanobind::gil_scoped_release>(std::in_place);
}

}  // namespace convtune::python
