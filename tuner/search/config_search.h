#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <vector>

#include "tuner/search/guide.h"

namespace convtune {

// How far the search of one layer goes. These values are those of a thorough one.
struct Effort {
  int opening = 6;             // configs that every variant gets; a space not much larger is covered fully
  int opening_of_unknown = 6;  // the same for a variant without a prediction
  int refinement = 68;         // the most further ones, each where the greatest gain is expected
  double least_gain = 0;       // the search ends when none is expected to gain this share of the best time
  int baseline_walk = 8;       // further ones for a baseline, however far behind it is
  std::size_t lag = 16;        // a pick rests on the times of those at least so many before it
  bool unbounded = false;  // goes on until every config is tried or time runs out, and waits for no result
  std::optional<int64_t> max_candidates;  // takes the place of all the above but `lag`
};

inline bool is_baseline(const ConfigList& list) { return list.essential > 1; }

// The configs of a list that a search without a limit tries first: the essential ones, then ever sparser ones
// down the order.
std::vector<std::size_t> opening_of(const ConfigList& list, int wanted);

// Decides which candidate of a layer to try next. It sees only configs and times, and no clock or device.
// Several picks may be out at once. Unless the search is unbounded, the order in which their results come in
// has no bearing on which configs of our kernels are picked, so that two sweeps walk the same way.
class ConfigSearch {
 public:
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
  int refined() const { return tracks_.front().refined; }
  // Whether the refinement has probably made its last pick. The leader seldom changes after that.
  bool is_winding_down() const { return is_winding_down_; }

 private:
  // The first is that of our kernels. Each baseline has one of its own, since its engines can take seconds to
  // build, and since it is searched whether or not it can win.
  struct Track {
    Guide guide;
    int refined = 0;
    std::size_t since_opening = 0;
    std::vector<Pick> flawed;  // whose times the guide has
  };
  struct Listed {
    std::size_t track, size;
    std::deque<std::size_t> opening;
    std::optional<double> predicted_us, best_us;
    int picked = 0;
  };

  Track& track_of(const Pick& pick) { return tracks_[lists_[pick.list].track]; }
  Pick take(const Pick& pick);
  bool catch_up(Track& track) const;
  std::optional<double> best_us_of(std::size_t track) const;
  std::optional<Pick> next_opening(bool out_of_time);
  std::optional<Pick> next_suggestion();
  std::optional<Pick> next_within_limit();
  std::optional<Pick> next_refinement();
  bool deserves_more(std::size_t baseline) const;
  std::optional<Pick> next_of_baselines();
  std::optional<Pick> next_for_want_of_a_winner();

  Effort effort_;
  std::vector<Track> tracks_;
  std::vector<Listed> lists_;
  std::deque<Pick> suggestions_;
  int64_t picked_ = 0, reported_ = 0;
  std::optional<double> rival_us_;
  double goal_us_ = 0;
  bool is_winding_down_ = false;
};

}  // namespace convtune
