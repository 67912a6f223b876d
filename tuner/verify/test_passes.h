#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "ops/problem.h"
#include "tuner/verify/kernels/kernel_arguments.h"

namespace convtune {

// How one operand is filled.
struct Filling {
  Values values;
  std::vector<Plant> plants;
};

// The test data of one run of a candidate.
struct Pass {
  enum class Kind { ordinary, non_finite, extreme };

  Kind kind;
  std::string data;       // for "wrong on ..."
  std::string_view flaw;  // of a library that fails it
  BoundRules rules;
  // A step's operand is filled by what it does, and where.
  Filling input, input_addend, input_parameter, weights, factor, channel_addend, output_addend, parameter;
  // Signs leave the input what its pass needs it to be.
  Filling input_factor{}, input_shift{};
  std::array<Filling, quant_key_count> quantizers{};  // by QuantKey
  int round = 0;               // a small layer takes several passes of a kind to show everything
  std::vector<Pass> stages{};  // of a chain: the rules of each, and what fills its weights and operands

  const Filling& filling_of(const Tensor& tensor) const;
};

constexpr int exact_pass = 0, random_pass = 1, ordinary_passes = 2;

// Of a layer of sums. The first has magnitudes of 1/2 to 1 in place of zeros, and is for Inf and NaN.
Pass pass_without_zeros(const Problem& layer);
Pass pass_of_signs(const Problem& layer);
Pass pass_of_random_data(const Problem& layer);

// The ordinary passes, then the non-finite ones, then the rest. Plants lie in tensors of the extents of
// `pattern`; see Repetition.
std::vector<Pass> passes_for(const Problem& layer, const Problem& pattern, int most_rounds);

}  // namespace convtune
