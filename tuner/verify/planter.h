#pragma once

#include <array>
#include <random>
#include <vector>

#include "ops/problem.h"
#include "tuner/verify/kernels/kernel_arguments.h"

namespace convtune {

// Chooses where a layer's test data gets special values. It favours corners, borders and the ends of groups,
// and leaves most outputs untouched. Each call goes on to other places. All plants come in order of offset.
class Planter {
 public:
  explicit Planter(const Problem& layer);

  // How many places of the input a call takes.
  int64_t count() const { return count_; }

  // The values take turns.
  std::vector<Plant> in_input(const std::vector<float>& values);
  // NaN where each row, plane, channel and item begins, or with `at_ends` ends, and has another beside it in
  // memory. They huddle in one corner, so that the outputs across each seam do not read them.
  std::vector<Plant> on_seams(bool at_ends) const;
  std::vector<Plant> in_output(const std::vector<float>& values);
  // The value and its negative.
  std::vector<Plant> in_weights(float value);
  // Inputs of this magnitude. Every other one has a partner, which it meets by another tap and channel.
  std::vector<Plant> in_pairs(float magnitude);

 private:
  using Place = std::array<int64_t, 6>;  // item, depth, height, width, group, channel in the group

  Place next_place();
  int64_t offset_of(const Place& place) const;
  int64_t below(int64_t count) { return static_cast<int64_t>(random_() % count); }

  Problem layer_;
  Place extents_;
  int64_t count_;
  int64_t places_ = 0, in_output_ = 0;  // so far
  std::mt19937_64 random_;              // NOLINT(cert-msc51-cpp): a rejection must be repeatable
};

}  // namespace convtune
