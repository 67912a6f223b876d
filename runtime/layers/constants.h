#pragma once

#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "runtime/packing/packed_batch.h"

namespace convtune::layers {

// A layer's constants: its weights if any, and then the vector of each step that has one.
struct Constants {
  using NamedStep = std::tuple<std::string, std::optional<std::string>, bool, float>;

  // From the fields of a Form, in python/convtune/pytorch/running/form.py.
  Constants(const std::optional<std::string>& weight_dtype, bool channels_last,
            const std::vector<NamedStep>& named_steps);

  std::optional<DType> weight_type;
  bool weights_channels_last;
  std::vector<ChannelStep> steps;
};

// Likewise from its `modulation`. Of each step only the op and the type are set.
std::vector<ItemStep> item_steps(const std::vector<std::pair<std::string, std::string>>& named_steps);

}  // namespace convtune::layers
