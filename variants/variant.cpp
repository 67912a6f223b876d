#include "variants/variant.h"

#include <algorithm>

namespace convtune {

int64_t Target::vector_width(Like side, int64_t width) const {
  for (const Tensor& tensor : problem.tensors) {
    if (tensor.like != side || !tensor.is_view()) continue;
    // A longer vector moves in several of the widest accesses.
    const int most = tensor.vector_width();
    if (most * size_of(tensor.type) < widest_vector_bytes) width = std::gcd(width, most);
  }
  return width;
}

bool Target::is_contiguous(Like side, Dim outer, Dim inner) const {
  return std::ranges::all_of(problem.tensors, [&](const Tensor& tensor) {
    if (tensor.like != side || !tensor.is_view()) return true;
    const bool within_row = outer >= Dim::w && (tensor.layout != Layout::nchw || outer == Dim::w);
    return (sizing == Sizing::fixed || within_row) && tensor.is_contiguous(outer, inner);
  });
}

Support Variant::supports(const Target& target) const {
  if (target.problem.has_views() && !takes_views()) return Support::no("takes only dense tensors");
  return applies_to(target);
}

}  // namespace convtune
