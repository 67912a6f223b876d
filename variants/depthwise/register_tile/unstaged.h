// What depthwise.slide and depthwise.row share: a register tile for each thread, straight from global memory.
#pragma once

#include <optional>
#include <string>
#include <utility>

#include "variants/depthwise/register_tile/tile.h"

namespace convtune::depthwise {

struct UnstagedParams : TileShape {
  int threads = 0;
  int channel_lanes = 1;  // only where the layout changes
};

class Unstaged : public KernelVariant<UnstagedParams> {
 public:
  // `method` names the variant, its kernel and its file. `layout` is the input's.
  Unstaged(std::string method, Layout layout) : method_(std::move(method)), layout_(layout) {}

  std::string name() const final { return "depthwise." + method_; }
  Support supports_layer(const Target& target) const final;

 private:
  Space<UnstagedParams> space(const Target& target) const final;
  std::optional<double> estimate_us(const Target& target, const UnstagedParams& params) const final;
  void describe(const Target& target, const UnstagedParams& params, PlanBuilder& builder) const final;

  std::string method_;
  Layout layout_;
};

}  // namespace convtune::depthwise
