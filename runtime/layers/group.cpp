#include "runtime/layers/group.h"

namespace convtune::layers {

std::shared_ptr<Maps> Group::expected(const CallKey& first_input) {
  std::shared_ptr<Maps>& maps = expected_[first_input];
  if (!maps) {
    std::shared_ptr<Maps>& latest = latest_[{first_input[0], first_input[1]}];
    latest = maps = latest ? std::make_shared<Maps>(*latest) : std::make_shared<Maps>(layers_.size());
  }
  return maps;
}

std::shared_ptr<const Packed::Layout> Group::layout(const Maps& maps) {
  if (std::ranges::all_of(maps, [](const auto& map) { return map == nullptr; })) return nullptr;
  std::shared_ptr<const Packed::Layout>& known = layouts_[maps];
  if (!known) known = std::make_shared<Packed::Layout>(maps, layers_);
  return known;
}

}  // namespace convtune::layers
