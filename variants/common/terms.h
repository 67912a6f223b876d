// The host's side of terms.cuh, and tile sizes that suit an extent.
#pragma once

#include <algorithm>
#include <numeric>
#include <vector>

#include "ops/problem.h"

namespace convtune::geometry {

// The most terms that one output has along an axis.
inline int64_t terms(const Problem& p, const Axis& axis) {
  return p.is_transposed() ? ceil_div(axis.filter, axis.stride / std::gcd(axis.stride, axis.dilation))
                           : axis.filter;
}

// The stride phases of the output along an axis.
inline int64_t phases(const Problem& p, const Axis& axis) { return p.is_transposed() ? axis.stride : 1; }

// The smallest size that covers `extent` in as few tiles as `limit` does.
inline int64_t even_size(int64_t extent, int64_t limit) { return ceil_div(extent, ceil_div(extent, limit)); }

// The distinct even sizes for some limits, each rounded up to a multiple of `unit`.
inline std::vector<int> even_sizes(int64_t extent, const std::vector<int>& limits, int64_t unit = 1) {
  std::vector<int> sizes;
  for (const int limit : limits) {
    const int size = static_cast<int>(round_up(even_size(extent, limit), unit));
    if (std::find(sizes.begin(), sizes.end(), size) == sizes.end()) sizes.push_back(size);
  }
  return sizes;
}

inline std::vector<int> sorted_once(std::vector<int> values) {
  std::ranges::sort(values);
  values.erase(std::unique(values.begin(), values.end()), values.end());
  return values;
}

}  // namespace convtune::geometry
