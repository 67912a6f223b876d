#include "tuner/prediction/trees.h"

#include <nlohmann/json.hpp>

namespace convtune {

Trees::Trees(const nlohmann::json& trees) {
  for (const nlohmann::json& tree : trees) roots_.push_back(add(tree));
}

int Trees::add(const nlohmann::json& tree) {
  const auto index = static_cast<int>(nodes_.size());
  if (tree.is_number()) {
    nodes_.push_back({.value = tree});
    return index;
  }
  const int input = inputs_.try_emplace(tree.at(0), inputs_.size()).first->second;
  nodes_.push_back({.input = input, .threshold = tree.at(1)});
  add(tree.at(2));
  const int above = add(tree.at(3));
  nodes_[index].above = above;
  return index;
}

Trees::Inputs Trees::with(const Config& values, Inputs inputs) const {
  inputs.resize(inputs_.size());
  for (const auto& [name, value] : values) {
    if (const auto input = inputs_.find(name); input != inputs_.end())
      inputs[input->second] = std::get<int64_t>(value);
  }
  return inputs;
}

double Trees::sum(const Inputs& inputs) const {
  double total = 0;
  for (int at : roots_) {
    while (nodes_[at].input >= 0)
      at = inputs[nodes_[at].input] <= nodes_[at].threshold ? at + 1 : nodes_[at].above;
    total += nodes_[at].value;
  }
  return total;
}

}  // namespace convtune
