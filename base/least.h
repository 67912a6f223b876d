#pragma once

#include <optional>

namespace convtune {

inline void keep_least(std::optional<double>& least, const std::optional<double>& value) {
  if (value && (!least || *value < *least)) least = value;
}

}  // namespace convtune
