#pragma once

#include "ops/problem.h"

namespace convtune {

// Whether `layer` is `tuned` at another batch size or other extents, so that a size-generic Plan that was
// verified for `tuned` can be trusted with it. A family is wider: it leaves out the far-side pad and out_pad.
bool is_other_size_of(const Problem& layer, const Problem& tuned);

}  // namespace convtune
