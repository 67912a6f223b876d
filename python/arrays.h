#pragma once

#include <nanobind/ndarray.h>

#include <memory>
#include <string>
#include <vector>

#include "convtune/handle.h"
#include "device/device.h"
#include "ops/problem.h"

namespace convtune::python {

struct Packings;

// Where a Dispatcher's kernels run, and so where their arrays must be.
struct Place {
  std::unique_ptr<Device> device;
  int gpu = -1;                                  // its number; -1 for the host device
  mutable std::shared_ptr<Packings> packings{};  // made when first needed, under the GIL

  bool is_host() const { return gpu < 0; }
  std::string name() const;  // "cuda:0" or "host"
};

// Takes the arrays of one call, checks each against the layer, and keeps them alive until the call ends.
// None gives a null address. Anything unfit throws InputError, which names the argument.
class Arrays {
 public:
  Arrays(const Problem& problem, const Place& place) : problem_(problem), place_(place) {}

  const void* like_input(const char* name, nanobind::handle object);
  const void* like_output(const char* name, nanobind::handle object);
  void* output(nanobind::handle object);
  const float* per_channel(const char* name, nanobind::handle object);
  Weights weights(nanobind::handle object);
  Workspace workspace(nanobind::handle object);

 private:
  using Array = nanobind::ndarray<nanobind::ro>;
  enum class Access { read, write };

  Array take(const char* name, nanobind::handle object, Access access);
  void check_type(const char* name, const Array& array, DType dtype) const;
  void check_shape(const char* name, const Array& array, const std::vector<int64_t>& shape,
                   bool channels_last) const;
  [[noreturn]] void refuse(const char* name, const std::string& cause) const;

  const Problem& problem_;
  const Place& place_;
  std::vector<Array> held_;
};

}  // namespace convtune::python
