#pragma once

#include "plan/cudnn/backend.h"
#include "plan/cudnn/convolution.h"

namespace convtune::cudnn {

// The operation graph. Throws BuildError if cuDNN refuses it.
Descriptor make_graph(const Convolution& convolution, cudnnHandle_t handle);

// The addresses of that graph's tensors for one run.
Descriptor make_arguments(const Problem& problem, const ViewArgs& args);

}  // namespace convtune::cudnn
