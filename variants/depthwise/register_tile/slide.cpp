#include <memory>

#include "variants/depthwise/register_tile/unstaged.h"

namespace convtune {
namespace {

struct Slide final : depthwise::Unstaged {
  Slide() : Unstaged("slide", Layout::nhwc) {}
  std::string summary() const override {
    return "depthwise in nhwc: register tiles that slide down the rows";
  }
};

}  // namespace

std::unique_ptr<Variant> make_depthwise_slide() { return std::make_unique<Slide>(); }

}  // namespace convtune
