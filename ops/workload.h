#pragma once

#include <string>
#include <vector>

#include "ops/problem.h"

namespace convtune {

struct Layer {
  std::string name;
  int64_t count = 1;  // how often the model runs it
  Problem problem;
};

struct Workload {
  std::string name;
  std::vector<Layer> layers;
};

}  // namespace convtune
