#include "runtime/layers/constants.h"

#include <fmt/core.h>

#include "base/error.h"

namespace convtune {

constexpr auto enum_names(VectorOp) {
  return std::to_array<std::string_view>({"add", "subtract", "multiply", "divide", "divide_by_root"});
}

namespace layers {
namespace {

template <class Enum>
Enum named(const std::string& name) {
  const auto found = from_name<Enum>(name);
  if (!found) throw InputError(fmt::format("'{}' is unknown. Use {}.", name, all_names<Enum>()));
  return *found;
}

std::optional<DType> type_named(const std::optional<std::string>& name) {
  return name ? std::optional(stored_as(named<Arithmetic>(*name))) : std::nullopt;
}

}  // namespace

Constants::Constants(const std::optional<std::string>& weight_dtype, bool channels_last,
                     const std::vector<NamedStep>& named_steps)
    : weight_type(type_named(weight_dtype)), weights_channels_last(channels_last) {
  for (const auto& [op, type, per_channel, number] : named_steps) {
    // Any other name is that of an activation's tensor, which the batch checks.
    const bool is_before = op.starts_with("in_");
    const std::optional<VectorOp> arithmetic = from_name<VectorOp>(op.substr(is_before ? 3 : 0));
    steps.push_back({arithmetic.value_or(VectorOp{}), type_named(type), per_channel, number,
                     arithmetic ? "" : op, is_before});
  }
}

std::vector<ItemStep> item_steps(const std::vector<std::pair<std::string, std::string>>& named_steps) {
  std::vector<ItemStep> steps;
  steps.reserve(named_steps.size());
  for (const auto& [op, type] : named_steps)
    steps.push_back({.op = named<VectorOp>(op), .type = *type_named(type)});
  return steps;
}

}  // namespace layers
}  // namespace convtune
