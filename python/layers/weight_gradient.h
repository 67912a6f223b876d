// A tuned wgrad of one size, run on PyTorch's tensors.
#pragma once

#include "python/handles/bound_handle.h"
#include "python/layers/tensors.h"

namespace convtune::python {

class WeightGradient {
 public:
  explicit WeightGradient(const BoundHandle& handle);

  const std::string& variant() const { return handle_.handle.choice().variant; }
  // The results are the caller's new tensors, of the spec's type and order. `of_bias` may be None.
  void run(nanobind::handle x, nanobind::handle gradient, nanobind::handle of_weights,
           nanobind::handle of_bias) const;

 private:
  BoundHandle handle_;
  Arrangement input_, gradient_;
};

}  // namespace convtune::python
