#include "formats/common/geometry.h"

#include <algorithm>
#include <numeric>

namespace convtune {

bool is_dense(const std::vector<int64_t>& sizes, const std::vector<int64_t>& strides, Layout layout) {
  if (strides.size() != sizes.size()) return false;
  std::vector<std::size_t> innermost_first(sizes.size());
  std::iota(innermost_first.rbegin(), innermost_first.rend(), 0);
  if (layout == Layout::nhwc)
    std::rotate(innermost_first.begin(), innermost_first.end() - 2, innermost_first.end() - 1);
  int64_t step = 1;
  for (const std::size_t axis : innermost_first) {
    if (sizes[axis] != 1 && strides[axis] != step) return false;
    if (__builtin_mul_overflow(step, sizes[axis], &step)) return false;
  }
  return true;
}

}  // namespace convtune
