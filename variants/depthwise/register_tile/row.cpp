#include <memory>

#include "variants/depthwise/register_tile/unstaged.h"

namespace convtune {
namespace {

struct Row final : depthwise::Unstaged {
  Row() : Unstaged("row", Layout::nchw) {}
  std::string summary() const override {
    return "depthwise in nchw: register tiles, vectorised along the row";
  }
};

}  // namespace

std::unique_ptr<Variant> make_depthwise_row() { return std::make_unique<Row>(); }

}  // namespace convtune
