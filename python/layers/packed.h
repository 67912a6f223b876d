#pragma once

#include "python/layers/tensors.h"
#include "runtime/layers/packed.h"

namespace convtune::python {

// With the tensors that hold its memory.
class Packed : public layers::Packed {
 public:
  // `constants` are those of all the group's layers, in a row.
  Packed(std::shared_ptr<const Layout> of_group, nanobind::handle constants, const TorchTensor& input);

  const std::vector<Operand>& sources() const { return sources_; }
  // Equal for two that pack the same tensors, in the same memory, for the same kernels.
  std::vector<const void*> identity() const;
  // Swaps them for aliases. While those are held, no other tensor can take an address and pass for one.
  void hold_memory_of_sources();

  // Queues the packing into this tensor of bytes, on its current stream, and keeps it.
  void fill(const nanobind::object& arena);
  const nanobind::object& arena() const { return arena_; }

 private:
  std::vector<Operand> sources_;
  nanobind::object arena_;
};

}  // namespace convtune::python
