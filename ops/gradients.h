// The layers that give the gradients of a conv or deconv. They are those of its op alone: no step, view,
// upsampling, shuffle or pad_mode is part of them.
#pragma once

#include "ops/problem.h"

namespace convtune {

// The opposite op, with the same weights. It takes the gradient of the output to that of the input.
Problem data_gradient(const Problem& layer);

// A wgrad, which also gives the gradient of any bias. That of a deconv is the one of its data gradient.
Problem weight_gradient(const Problem& layer);

}  // namespace convtune
