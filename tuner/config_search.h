#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <random>
#include <set>
#include <vector>

#include "tuner/time_model.h"
#include "variants/variant.h"

namespace convtune {

// How far the search of one layer goes.
struct Effort {
  int opening = 6;         // configs that every variant gets; a space not much larger is covered fully
  int refinement = 72;     // further ones, shared among the variants by how close each is to the best
  int patience = 24;       // refinement ends once so many results in a row have gained nothing
  int baseline_walk = 8;   // further ones for a baseline, however far behind it is
  bool unbounded = false;  // goes on until every config is tried, or time runs out
  std::optional<int64_t> max_candidates;
};

// The configs of a list that a search tries first: the essential ones, then ever sparser ones down the order.
std::vector<std::size_t> opening_of(const ConfigList& list, const Effort& effort);

// Decides which candidate of a layer to try next. It sees only configs and times, and no clock or device.
// Several picks may be out at once.
class ConfigSearch {
 public:
  struct Pick {
    std::size_t list, config;
    bool operator==(const Pick&) const = default;
  };

  ConfigSearch(const std::vector<const ConfigList*>& lists, const Effort& effort, std::uint64_t seed);

  // Before the first pick: a result from an earlier sweep, a config that won a similar layer, a time to beat.
  void remember(const Pick& pick, std::optional<double> time_us);
  void suggest(const Pick& pick);
  void set_rival(double time_us);
  // After remember(): leaves only these configs of a list to try, and starts the refinement afresh.
  void confine(std::size_t list, const std::vector<std::size_t>& configs);
  // Refinement stops once a time is this good.
  void set_goal(double time_us) { goal_us_ = time_us; }

  // Nothing if there is none to try until more results are in. Out of time, only a variant's first config is
  // picked.
  std::optional<Pick> next(bool out_of_time);
  // No time if the candidate failed.
  void report(const Pick& pick, std::optional<double> time_us);

 private:
  struct Lane {
    TimeModel model;
    std::deque<std::size_t> opening;
    std::vector<bool> tried;  // or left out
    bool is_baseline = false;
    std::set<std::size_t> refining;  // picks of the refinement that await their results
    int picked = 0, reported = 0, refined = 0;
    std::optional<double> best_us;
  };

  Pick take(std::size_t list, std::size_t config);
  std::optional<Pick> next_opening(bool out_of_time);
  bool may_refine() const;
  std::optional<std::size_t> lane_to_refine() const;
  std::size_t most_promising(const Lane& lane);

  Effort effort_;
  std::vector<Lane> lanes_;
  std::mt19937_64 random_;
  int64_t picked_ = 0;
  int refined_ = 0;
  std::optional<double> best_us_;
  std::optional<double> last_gain_us_;
  int results_since_gain_ = 0;
  double goal_us_ = 0;
};

}  // namespace convtune
