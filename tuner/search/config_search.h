#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <set>
#include <vector>

#include "tuner/prediction/prediction.h"
#include "tuner/search/time_model.h"
#include "variants/variant.h"

namespace convtune {

// How far the search of one layer goes.
struct Effort {
  int opening = 6;         // configs that every variant gets; a space not much larger is covered fully
  int refinement = 68;     // further ones, shared among the variants by how close each is to the best
  int baseline_walk = 8;   // further ones for a baseline, however far behind it is
  int lag = 16;            // a variant's pick rests on the times of those at least so many before it
  bool unbounded = false;  // goes on until every config is tried, or time runs out
  std::optional<int64_t> max_candidates;
  bool trusts_model = false;  // a bounded search leaves out what the cost model gives no chance
};

// Under a limit, so many picks rest on the predictions alone, and so can all compile at once.
constexpr int64_t first_round = 16;

// The configs of a list that a search without a limit tries first: the essential ones, then ever sparser ones
// down the order.
std::vector<std::size_t> opening_of(const ConfigList& list, double predicted_slowdown, const Effort& effort);

// Decides which candidate of a layer to try next. It sees only configs and times, and no clock or device.
// Several picks may be out at once. Unless the search is unbounded, the order in which their results come in
// has no bearing on which configs of a variant are picked, so that two sweeps walk the same way.
class ConfigSearch {
 public:
  struct Pick {
    std::size_t list, config;
    bool operator==(const Pick&) const = default;
  };

  // Without predictions, the lists count as equally promising.
  ConfigSearch(const std::vector<const ConfigList*>& lists, const Effort& effort, std::uint64_t seed,
               std::vector<Prediction> predictions = {});

  // A flawed candidate's time guides a baseline's walk, and nothing else.
  enum class Standing { sound, flawed };

  // Before the first pick: a result from an earlier sweep, a config that won a similar layer, a time to beat.
  void remember(const Pick& pick, std::optional<double> time_us, Standing standing = Standing::sound);
  // Like remember(), for a candidate that may not win. It uses up none of the refinement.
  void rule_out(const Pick& pick);
  void suggest(const Pick& pick);
  void set_rival(double time_us);
  // After remember(): leaves only these configs of a list to try, and starts the refinement afresh.
  void confine(std::size_t list, const std::vector<std::size_t>& configs);
  // Refinement stops once a time is this good.
  void set_goal(double time_us) { goal_us_ = time_us; }

  // Nothing if there is none to try until more results are in. Out of time, only a variant's first config is
  // picked. A limit is exceeded only while nothing that was tried may win.
  std::optional<Pick> next(bool out_of_time);
  // No time if the candidate failed.
  void report(const Pick& pick, std::optional<double> time_us, Standing standing = Standing::sound);

  // The picks so far that count against Effort::refinement.
  int refined() const { return refined_; }
  // Whether the refinement has made its last pick; a baseline or an unbounded search may still go on. The
  // leader seldom changes after that.
  bool is_winding_down() const;

 private:
  struct VariantSearch {
    TimeModel model;
    std::deque<std::size_t> opening;
    std::vector<bool> tried;  // or left out
    bool is_baseline = false;
    Prediction prediction;
    double predicted_slowdown = 1;
    std::vector<double> tie_breakers;
    std::deque<std::size_t> unseen;  // picks whose results the model does not have, in order
    std::map<std::size_t, std::optional<double>> results;
    std::set<std::size_t> flawed;
    std::vector<std::size_t> shown_for_walk;  // the flawed whose times the model has
    int picked = 0, refined = 0, guided = 0;
    std::optional<double> best_us;
    std::optional<std::size_t> best_shown;  // the fastest config whose time the model has

    bool is_exhausted() const { return std::ranges::count(tried, false) == 0; }
  };

  Pick take(std::size_t list, std::size_t config);
  std::optional<Pick> next_opening(bool out_of_time);
  std::optional<Pick> next_within_limit();
  std::optional<Pick> next_for_want_of_a_winner();
  std::optional<double> measured_slowdown(const VariantSearch& variant) const;
  bool may_refine() const;
  std::optional<std::size_t> variant_to_refine() const;
  std::size_t results_to_show(const VariantSearch& variant) const;
  bool is_walking(const VariantSearch& variant) const {
    return variant.is_baseline && variant.refined < effort_.baseline_walk;
  }
  bool is_ready(const VariantSearch& variant) const;
  void show_results(VariantSearch& variant) const;
  double largest_likely_ratio(const VariantSearch& variant) const;
  std::optional<std::size_t> most_promising(VariantSearch& variant);

  Effort effort_;
  std::vector<VariantSearch> variants_;
  std::deque<Pick> suggestions_;  // under a limit
  int64_t picked_ = 0;
  int refined_ = 0;
  std::optional<double> best_us_;
  double goal_us_ = 0;
};

}  // namespace convtune
