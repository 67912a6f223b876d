// A layer's in_scale and in_shift, where each call makes them for every item: by a norm's statistics, and by
// tensors of the model that modulate the input.
#pragma once

#include "python/handles/bound_handle.h"
#include "python/layers/tensors.h"
#include "runtime/packing/packed_batch.h"

namespace convtune::python {

class ItemVectors {
 public:
  // Of each step only the op and the type are set.
  ItemVectors(const Problem& layer, std::optional<BoundHandle> norm, std::vector<ItemStep> steps);

  bool exist() const { return norm_ || !steps_.empty(); }
  int64_t workspace_bytes() const {
    return norm_ ? static_cast<int64_t>(norm_->handle.workspace_bytes()) : 0;
  }
  int64_t bytes() const {
    return ((norm_ ? 2 : 0) + (steps_.empty() ? 0 : 2)) * pitch_ * size_of(DType::f32);
  }

  // Needs the GIL. The steps' tensors are those of the list from `first` on. `moments` are the input's, if
  // the layer that made it gave them, and then the norm need not read it.
  ModulationArgs modulation(nanobind::handle tensors, std::size_t first, const TorchTensor& input,
                            const void* moments) const;

  // Queues the launches that write them to `memory`, and binds them. `constants` come of the steps before.
  void make(const PackingMap& layer, PackedBatch::ScaleAndShift constants, ModulationArgs modulation,
            void* memory, Operands& operands, Stream stream) const;

 private:
  std::optional<BoundHandle> norm_;
  std::vector<ItemStep> steps_;
  int64_t items_, channels_, pitch_;
  bool has_scale_, has_shift_;
};

}  // namespace convtune::python
