#pragma once

#include <string>

#include "ops/problem.h"

namespace convtune {

// The compiled kernels that make and judge a layer's data. Those that it has no use for are empty.
struct VerifierBinaries {
  std::string tensors, reference, reference_by_tiles;
};

// Each takes a second or more the first time, and so they compile side by side.
VerifierBinaries compile_verifier(const Problem& layer, const std::string& architecture);

}  // namespace convtune
