#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

#include "ops/config.h"

namespace convtune {

// A sum of regression trees over named integers. A tree is stored as a leaf's value, or as
// [name, threshold, the tree for values up to it, the tree for the others].
class Trees {
 public:
  using Inputs = std::vector<int64_t>;

  explicit Trees(const nlohmann::json& trees);

  // Sets the inputs that `values` names. The others keep what they have in `inputs`, or are 0.
  Inputs with(const Config& values, Inputs inputs = {}) const;
  double sum(const Inputs& inputs) const;

 private:
  struct Node {
    int input = -1;  // none in a leaf
    int64_t threshold = 0;
    int above = 0;  // the node for the other values follows this one
    double value = 0;
  };

  int add(const nlohmann::json& tree);

  std::map<std::string, int, std::less<>> inputs_;
  std::vector<Node> nodes_;
  std::vector<int> roots_;
};

}  // namespace convtune
