#pragma once

#include <cstdint>
#include <memory>

#include "convtune/handle.h"
#include "python/arrays.h"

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

}  // namespace convtune::python
