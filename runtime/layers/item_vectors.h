// A layer's in_scale and in_shift, where each call makes them for every item: by a norm's statistics, and by
// tensors of the model that modulate the input.
#pragma once

#include "runtime/layers/tensor_view.h"
#include "runtime/packing/packed_batch.h"

namespace convtune::layers {

class ItemVectors {
 public:
  // Of each step only the op and the type are set.
  ItemVectors(const Problem& layer, std::optional<Handle> norm, std::vector<ItemStep> steps);

  bool exist() const { return norm_ || !steps_.empty(); }
  int64_t workspace_bytes() const { return norm_ ? static_cast<int64_t>(norm_->workspace_bytes()) : 0; }
  int64_t bytes() const {
    return ((norm_ ? 2 : 0) + (steps_.empty() ? 0 : 2)) * pitch_ * size_of(DType::f32);
  }

  // Of each group, if a norm alone makes them; else 0.
  int64_t normed_values() const;

  std::size_t step_count() const { return steps_.size(); }
  // Returns the tensor of a step. Throws unless it fits.
  const TensorView& checked(std::size_t step, const TensorView& tensor, const TensorView& input) const;

  // Queues the launches that write them to `memory`, and returns them as a modulation without steps.
  // `constants` come of the steps before. `moments` are the input's, if the layer that made it gave them, and
  // then the norm need not read it. If `leaves_moments`, they stay in the result unless steps follow.
  ModulationArgs make(const PackingMap& layer, PackedBatch::ScaleAndShift constants,
                      std::span<const TensorView> tensors, const void* moments, bool leaves_moments,
                      void* memory, const Operands& operands, Stream stream) const;

 private:
  // Whether a kernel can take the one tensor as its in_scale, so that nothing need be launched.
  bool is_scale_itself(std::span<const TensorView> tensors) const;
  ModulationArgs modulation_of(std::span<const TensorView> tensors, const void* moments) const;

  std::optional<Handle> norm_;
  std::vector<ItemStep> steps_;
  int64_t items_, channels_, pitch_;
};

// Binds in_scale and in_shift, each only if the layer takes it.
void bind_input_vectors(const Problem& layer, const ModulationArgs& vectors, Operands& operands);

}  // namespace convtune::layers
