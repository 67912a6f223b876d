#include "runtime/layers/launch.h"

namespace convtune::layers {

Launch::Launch(Handle layer, ItemVectors of_items, std::shared_ptr<const PackingMap> packing,
               OutputRange range, std::optional<Fp8Input::Quantizer> quantizer)
    : handle(std::move(layer)), item_vectors(std::move(of_items)), map(std::move(packing)) {
  const Problem& problem = state_of(handle).problem();
  if (quantizer) fp8_input.emplace(std::move(*quantizer), item_vectors.normed_values());
  input = Arrangement((fp8_input ? fp8_input->problem() : problem).input());
  result = Arrangement(problem.output(), range.channels, range.earlier_frames);
  output_offset_bytes =
      (range.first_channel + range.earlier_frames * result.strides[2]) * size_of(problem.output().type);
  workspace_bytes =
      round_up(std::max({static_cast<int64_t>(handle.workspace_bytes()), item_vectors.workspace_bytes(),
                         fp8_input ? fp8_input->workspace_bytes() : 0}),
               workspace_alignment);
  for (const Tensor& tensor : problem.tensors) {
    if (tensor.like == Like::output && tensor.step) residuals.emplace_back(tensor.name, tensor);
    if (tensor.like == Like::moments) moments_bytes = tensor.span_bytes();
  }
}

void Launch::run(const Packed& packed, std::size_t index, const Tensors& tensors, Stream stream) const {
  const Workspace workspace(tensors.scratch, workspace_bytes);
  Operands operands{.input = tensors.input,
                    .output = static_cast<std::byte*>(tensors.result) + output_offset_bytes,
                    .workspace = &workspace};
  for (std::size_t i = 0; i < residuals.size(); ++i)
    operands.named.push_back({residuals[i].first, tensors.residuals.at(i)});
  if (tensors.output_moments != nullptr) operands.named.push_back({"moments", tensors.output_moments});
  auto* const scratch = static_cast<std::byte*>(tensors.scratch);
  const PackedBatch::ScaleAndShift constants = packed.vectors_before(index);
  const ModulationArgs vectors = item_vectors.make(*map, constants, tensors.modulation, tensors.input_moments,
                                                   fp8_input && fp8_input->takes_moments(),
                                                   scratch + workspace_bytes + fp8_bytes(), operands, stream);
  if (fp8_input) {
    fp8_input->make(*map, vectors, constants, scratch + workspace_bytes, operands, stream);
  } else if (item_vectors.exist()) {
    bind_input_vectors(state_of(handle).problem(), vectors, operands);
  }
  packed.run(index, handle, operands, stream);
}

}  // namespace convtune::layers
