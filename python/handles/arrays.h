#pragma once

#include <nanobind/ndarray.h>

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "convtune/handle.h"
#include "device/common/device.h"
#include "ops/problem.h"

namespace convtune::layers {
class PackingMaps;
}

namespace convtune::python {

// Where a Dispatcher's kernels run, and so where their arrays must be.
struct Place {
  std::unique_ptr<Device> device;
  int gpu = -1;                                                 // its number; -1 for the host device
  mutable std::shared_ptr<layers::PackingMaps> packing_maps{};  // made when first needed, under the GIL

  bool is_host() const { return gpu < 0; }
  std::string name() const;  // "cuda:0" or "host"
};

// The layer with these arrays' strides and alignments as the views of the tensors that they are named for.
Problem with_views_of(Problem problem, const nanobind::kwargs& arrays);

// Takes the arrays of one call, checks each against the layer, and keeps them alive until the call ends.
// None gives a null address. Anything unfit throws InputError, which names the argument.
class Arrays {
 public:
  Arrays(const Problem& problem, const Place& place) : problem_(problem), place_(place) {}

  // An array that the layer has no tensor for is not checked, since the Handle will refuse it.
  void* tensor(std::string_view name, nanobind::handle object);
  Weights weights(nanobind::handle object, int stage = 0);
  std::vector<Weights> weights_of_stages(const std::vector<nanobind::object>& objects);
  Workspace workspace(nanobind::handle object);

 private:
  using Array = nanobind::ndarray<nanobind::ro>;
  enum class Access { read, write };

  Array take(std::string_view name, nanobind::handle object, Access access);
  void check_strides(const Tensor& tensor, const Array& array) const;

  const Problem& problem_;
  const Place& place_;
  std::vector<Array> held_;
};

}  // namespace convtune::python
