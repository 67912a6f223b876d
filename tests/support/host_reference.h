#pragma once

#include <map>
#include <string>
#include <vector>

#include "ops/error_bound.h"
#include "ops/problem.h"

namespace convtune {

// The values of a layer's tensors by name, each in the order of its axes and without gaps.
using HostOperands = std::map<std::string, std::vector<double>>;

// The layer in double precision, with the error bound of each output. It shares no indexing with the
// verifier's kernel, which is held against it.
std::vector<Expectation> reference(const Problem& problem, const HostOperands& operands,
                                   const BoundRules& rules);
inline std::vector<Expectation> reference(const Problem& problem, const HostOperands& operands,
                                          bool exact_data = false) {
  return reference(problem, operands, bound_rules(problem, exact_data));
}

}  // namespace convtune
