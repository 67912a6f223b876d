#pragma once

#include <string>
#include <vector>

#include "formats/common/imported.h"
#include "ops/spec.h"

namespace convtune::test {

using Rows = std::vector<std::string>;

// "NAME COUNT SPEC" for each layer.
inline Rows rows_of(const std::vector<Layer>& layers) {
  Rows rows;
  for (const Layer& layer : layers) {
    rows.push_back(layer.name + " " + std::to_string(layer.count) + " " + to_spec(layer.problem));
  }
  return rows;
}

inline Rows rows_of(const Imported& imported) { return rows_of(imported.layers()); }

}  // namespace convtune::test
