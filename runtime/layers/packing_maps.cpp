#include "runtime/layers/packing_maps.h"

namespace convtune::layers {

std::shared_ptr<const PackingMap> PackingMaps::of(const Handle& handle, const Constants& constants,
                                                  const Allocate& allocate, Stream stream, int stage) {
  const DType type = constants.weight_type.value_or(DType::f32);
  const WeightLayout layout = constants.weights_channels_last ? WeightLayout::krsc : WeightLayout::kcrs;
  const std::tuple key{state_of(handle).packing.get(), stage, type, layout};
  if (const auto known = maps_.find(key); known != maps_.end()) return known->second;
  const auto map = std::make_shared<PackingMap>(handle, type, layout, kernels_, allocate, stream, stage);
  return maps_.try_emplace(key, map).first->second;
}

}  // namespace convtune::layers
