#pragma once

#include <optional>
#include <string>
#include <vector>

#include "db/database.h"
#include "reports/fields.h"

namespace convtune {

enum class Change {
  same,
  faster,
  slower,
  broken,  // it had a winner; now every candidate fails
  only_old,
  only_new,
  incomparable,  // timed by different timers
};
constexpr auto enum_names(Change) {
  return std::to_array<std::string_view>(
      {"same", "faster", "slower", "broken", "only_old", "only_new", "incomparable"});
}

struct LayerChange {
  std::string name;
  std::string spec;
  std::optional<Trial> old_winner, new_winner;
  std::optional<double> ratio;  // new time over old
  std::optional<double> noise;  // the relative change that does not count
  Change change = Change::same;

  bool is_regression() const { return change == Change::slower || change == Change::broken; }
};

// One side of a comparison.
struct Side {
  const Database& database;
  Gpu gpu;
};

// Each layer that has a winner on either side, worst first. A change counts if it is larger than both
// `threshold` and the sum of the two spreads.
std::vector<LayerChange> compare(const Side& old_side, const Side& new_side, const std::string& cache,
                                 const Restrictions& restrictions, double threshold);

// The table leaves out the layers that are the same, unless `all`.
std::string render(const std::vector<LayerChange>& changes, Format format, bool all);

}  // namespace convtune
