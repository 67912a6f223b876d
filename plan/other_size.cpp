#include "plan/other_size.h"

#include <algorithm>

#include "ops/spec.h"

namespace convtune {
namespace {

// The far-side padding that the last output reads. Up to stride - 1 more gives the same layer.
int64_t least_far_pad(const Axis& axis) {
  return (axis.out - 1) * axis.stride + axis.span() - axis.in - axis.pad;
}

// One far-side pad must spell both, and `layer` may read no more padding than was verified.
bool ends_alike_forward(const Axis& layer, const Axis& tuned) {
  return least_far_pad(layer) > least_far_pad(tuned) - tuned.stride &&
         least_far_pad(layer) <= tuned.pad_after;
}

bool ends_alike_transposed(const Axis& layer, const Axis& tuned) {
  return layer.pad_after == tuned.pad_after && layer.out_pad == tuned.out_pad;
}

}  // namespace

bool is_other_size_of(const Problem& layer, const Problem& tuned) {
  return family_key(layer) == family_key(tuned) &&
         std::ranges::equal(layer.axes, tuned.axes,
                            tuned.is_transposed() ? ends_alike_transposed : ends_alike_forward);
}

}  // namespace convtune
