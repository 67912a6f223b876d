#include "python/layers/packed.h"

#include <algorithm>

#include "base/error.h"

namespace convtune::python {

namespace nb = nanobind;

Packed::Layout::Layout(Maps layer_maps, const std::vector<Constants>& layers) : maps(std::move(layer_maps)) {
  std::vector<PackedBatch::Layer> packed;
  std::size_t constant = 0;
  for (std::size_t i = 0; i < layers.size(); ++i) {
    const auto& [weight_type, weights_channels_last, steps] = layers[i];
    members.push_back({packed.size(), sources.size()});
    if (!maps[i]) {
      constant += (weight_type ? 1 : 0) +
                  std::ranges::count_if(steps, [](const auto& step) { return step.type.has_value(); });
      continue;
    }
    packed.push_back({maps[i], steps});
    const Problem& problem = state_of(maps[i]->handle()).problem();
    if (weight_type)
      sources.push_back(
          {constant++, *weight_type, problem.find("weights")->elements(), weights_channels_last, 16});
    for (const ChannelStep& step : steps) {
      const Tensor* named = problem.find(step.tensor);
      const int64_t channels = named != nullptr ? named->elements()
                               : step.is_before ? problem.c
                                                : problem.written_k();
      if (step.type) sources.push_back({constant++, *step.type, step.per_channel ? channels : 1});
    }
  }
  batch.emplace(packed);
}

Packed::Packed(std::shared_ptr<const Layout> layout, nb::handle constants, const TorchTensor& input)
    : layout_(std::move(layout)) {
  sources_.reserve(layout_->sources.size());
  for (const Layout::Source& source : layout_->sources) {
    const nb::object given = constants[source.constant];
    const TorchTensor tensor(given);
    // Dynamo's guards miss what `.data` or Module.to() does to a parameter.
    if (!tensor.holds(source.elements, source.type) || !tensor.is_beside(input)) {
      throw Error(
          "a parameter or buffer has changed its type, size or device since the model was compiled, and "
          "torch.compile has not noticed. Call torch.compiler.reset() after such a change.");
    }
    sources_.push_back(tensor.operand(source.channels_last, source.alignment));
  }
}

std::vector<const void*> Packed::identity() const {
  std::vector<const void*> words{layout_.get()};
  for (const Operand& source : sources_) words.insert(words.end(), {source.tensor.ptr(), source.data});
  return words;
}

void Packed::hold_memory_of_sources() {
  for (Operand& source : sources_) source.tensor = source.tensor.attr("detach")();
}

void Packed::fill(const nb::object& arena) {
  const TorchTensor memory(arena);
  arena_ = {arena, memory.data()};
  std::vector<const void*> addresses(sources_.size());
  std::ranges::transform(sources_, addresses.begin(), &Operand::data);
  layout_->batch->pack(addresses, arena_.data, memory.current_stream());
}

void Packed::run(std::size_t layer, const Handle& handle, const Operands& operands, Stream stream) const {
  const auto [place, first_source] = layout_->members[layer];
  const void* const weights =
      state_of(handle).problem().has_weights() ? sources_[first_source].data : nullptr;
  layout_->batch->run(place, handle, weights, arena_.data, operands, stream);
}

PackedBatch::ScaleAndShift Packed::vectors_before(std::size_t layer) const {
  return layout_->batch->vectors_before(layout_->members[layer].place_in_batch, arena_.data);
}

}  // namespace convtune::python
