#pragma once

#include <deque>
#include <map>
#include <optional>
#include <vector>

#include "tuner/prediction/prediction.h"
#include "tuner/search/time_model.h"
#include "variants/variant.h"

namespace convtune {

struct Pick {
  std::size_t list, config;
  // NOLINTNEXTLINE(modernize-use-nullptr): version 14 sees a pointer in the comparison with 0.
  auto operator<=>(const Pick&) const = default;
};

// Names the untried config, among those of several variants, that is expected to gain most on the best time.
// It sees the results only as they are shown to it, in the order of the picks. So the order in which they
// come in has no bearing on its advice.
class Guide {
 public:
  // `leader_us` is the least prediction for the layer, which also stands for a variant that has none.
  void add(std::size_t list, const ConfigList& configs, const Prediction& prediction, double leader_us,
           std::uint64_t seed);

  bool is_tried(const Pick& pick) const { return variants_.at(pick.list).tried[pick.config]; }
  bool is_exhausted() const;
  void leave_out(const Pick& pick) { variants_.at(pick.list).tried[pick.config] = true; }
  void take(const Pick& pick);
  // No time if it failed. It may replace an earlier report.
  void report(const Pick& pick, std::optional<double> time_us);

  std::size_t unseen() const { return unseen_.size(); }
  // Shows all results but those of so many last picks. False if one of them is not yet in.
  bool show_all_but(std::size_t last);
  void show_those_that_are_in();
  std::optional<double> best_seen_us() const { return best_seen_us_; }

  struct Advice {
    Pick pick;
    double gain;  // as a share of the best time; infinite while there is none
  };
  // It must not be exhausted. The rival is a time from elsewhere that a config must beat too.
  Advice advise(std::optional<double> rival_us) const;

 private:
  struct Modelled {
    TimeModel model;
    std::vector<bool> tried;  // or left out
  };
  using Means = std::map<std::size_t, std::vector<double>>;

  void show(const Pick& pick);
  Means means() const;

  std::map<std::size_t, Modelled> variants_;  // by list
  std::deque<Pick> unseen_;
  std::map<Pick, std::optional<double>> results_;
  std::optional<double> best_seen_us_;
};

}  // namespace convtune
