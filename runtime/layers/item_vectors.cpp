#include "runtime/layers/item_vectors.h"

#include "base/error.h"
#include "device/cuda/driver.h"

namespace convtune::layers {

ItemVectors::ItemVectors(const Problem& layer, std::optional<Handle> norm, std::vector<ItemStep> steps)
    : norm_(std::move(norm)),
      steps_(std::move(steps)),
      items_(layer.n),
      channels_(layer.c),
      pitch_(round_up(layer.n * layer.c, widest_vector_bytes / size_of(DType::f32))) {
  if (steps_.size() > most_item_steps) throw InputError("a layer's input takes at most two steps by item.");
}

int64_t ItemVectors::normed_values() const {
  if (!norm_ || !steps_.empty()) return 0;
  const Problem& norm = state_of(*norm_).problem();
  return norm.c_per_group() * norm.in_pixels();
}

const TensorView& ItemVectors::checked(std::size_t step, const TensorView& tensor,
                                       const TensorView& input) const {
  if (!tensor.holds(items_ * channels_, steps_.at(step).type) || !tensor.is_beside(input))
    throw Error(
        "a tensor that modulates a layer's input has not the type, size or device that was compiled.");
  return tensor;
}

bool ItemVectors::is_scale_itself(std::span<const TensorView> tensors) const {
  if (norm_ || steps_.size() != 1 || steps_[0].op != VectorOp::multiply || steps_[0].type != DType::f32)
    return false;
  const TensorView& factors = tensors[0];
  return factors.strides[0] == channels_ && factors.strides[1] == 1 &&
         reinterpret_cast<std::uintptr_t>(factors.data) % widest_vector_bytes == 0;
}

ModulationArgs ItemVectors::modulation_of(std::span<const TensorView> tensors, const void* moments) const {
  ModulationArgs args{.items = items_, .channels = channels_};
  if (norm_ && moments != nullptr) {
    const Problem& norm = state_of(*norm_).problem();
    args.moments = static_cast<const float*>(moments), args.groups = norm.groups, args.epsilon = norm.epsilon;
  }
  for (const ItemStep& step : steps_) {
    const TensorView& tensor = tensors[args.step_count];
    args.steps[args.step_count++] = {tensor.data, tensor.strides[0], tensor.strides[1], step.op, step.type};
  }
  return args;
}

ModulationArgs ItemVectors::make(const PackingMap& layer, PackedBatch::ScaleAndShift constants,
                                 std::span<const TensorView> tensors, const void* moments,
                                 bool leaves_moments, void* memory, const Operands& operands,
                                 Stream stream) const {
  if (constants.scale == nullptr && constants.shift == nullptr && is_scale_itself(tensors))
    return {.scale = static_cast<const float*>(tensors[0].data),
            .item_stride = channels_,
            .items = items_,
            .channels = channels_};
  ModulationArgs modulation = modulation_of(tensors, moments);
  modulation.scale = constants.scale, modulation.shift = constants.shift;
  auto* unused = static_cast<float*>(memory);
  if (norm_ && modulation.moments == nullptr) {
    norm_->run({.input = operands.input,
                .scale = constants.scale,
                .bias = constants.shift,
                .output = unused,
                .workspace = operands.workspace},
               stream);
    modulation.scale = unused, modulation.shift = unused + items_ * channels_;
    modulation.item_stride = channels_;
    unused += 2 * pitch_;
  }
  if (steps_.empty() && (modulation.moments == nullptr || leaves_moments)) return modulation;
  modulation.new_scale = unused, modulation.new_shift = unused + pitch_;
  const Handle::State& state = state_of(layer.handle());
  const ContextScope scope(state.device->context());
  layer.kernels().modulate(modulation, state.overlap, stream);
  return {.scale = modulation.new_scale,
          .shift = modulation.new_shift,
          .item_stride = channels_,
          .items = items_,
          .channels = channels_};
}

void bind_input_vectors(const Problem& layer, const ModulationArgs& vectors, Operands& operands) {
  if (layer.has(StepKey::in_scale)) operands.named.push_back({"in_scale", vectors.scale});
  if (layer.has(StepKey::in_shift)) operands.named.push_back({"in_shift", vectors.shift});
}

}  // namespace convtune::layers
