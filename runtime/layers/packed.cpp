#include "runtime/layers/packed.h"

namespace convtune::layers {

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
      sources.push_back({constant++, *weight_type, maps[i]->source_elements(), weights_channels_last, 16});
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

Packed::Packed(std::shared_ptr<const Layout> layout) : layout_(std::move(layout)) {
  addresses_.reserve(layout_->sources.size());
}

void Packed::queue_packing(void* arena, Stream stream) {
  arena_ = arena;
  layout_->batch->pack(addresses_, arena, stream);
}

void Packed::run(std::size_t layer, const Handle& handle, const Operands& operands, Stream stream) const {
  const auto [place, first_source] = layout_->members[layer];
  const void* const weights = state_of(handle).problem().has_weights() ? addresses_[first_source] : nullptr;
  layout_->batch->run(place, handle, weights, arena_, operands, stream);
}

PackedBatch::ScaleAndShift Packed::vectors_before(std::size_t layer) const {
  return layout_->batch->vectors_before(layout_->members[layer].place_in_batch, arena_);
}

}  // namespace convtune::layers
