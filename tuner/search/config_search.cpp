#include "tuner/search/config_search.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/least.h"

namespace convtune {
namespace {

constexpr std::size_t ours = 0;
// Beyond its walk, a baseline that is 9% behind gets half the leader's share of picks.
constexpr double share_exponent = 8;

std::vector<std::size_t> spread_over(std::size_t size, std::size_t essential, std::size_t wanted) {
  const std::size_t leading = 2 * size <= 3 * wanted ? size : std::min(size, essential);
  std::vector<std::size_t> opening;
  // Neighbours in the order tend to be alike, and so to share the estimate's errors.
  for (std::size_t i = 0; i < size && opening.size() < std::max(leading, wanted);
       i = i + 1 < leading ? i + 1 : 2 * i + 1) {
    opening.push_back(i);
  }
  return opening;
}

int opening_size(const Prediction& prediction, const Effort& effort) {
  if (!prediction.best_us) return effort.opening_of_unknown;
  return std::max(effort.opening, prediction.is_calibrated ? 0 : 1);
}

}  // namespace

std::vector<std::size_t> opening_of(const ConfigList& list, int wanted) {
  if (wanted == 0 && !is_baseline(list)) return {};
  return spread_over(list.configs.size(), list.essential, wanted);
}

ConfigSearch::ConfigSearch(const std::vector<const ConfigList*>& lists, const Effort& effort,
                           std::uint64_t seed, std::vector<Prediction> predictions)
    : effort_(effort), tracks_(1) {
  predictions.resize(lists.size());
  std::optional<double> leader_us;
  for (const Prediction& prediction : predictions) keep_least(leader_us, prediction.best_us);
  for (std::size_t i = 0; i < lists.size(); ++i) {
    const ConfigList& list = *lists[i];
    Listed& listed = lists_.emplace_back(Listed{ours, list.configs.size(), {}, predictions[i].best_us});
    if (list.configs.empty()) continue;
    if (!effort.max_candidates) {
      const auto opening = opening_of(list, opening_size(predictions[i], effort));
      listed.opening.assign(opening.begin(), opening.end());
      if (is_baseline(list)) listed.track = tracks_.size(), tracks_.emplace_back();
    }
    tracks_[listed.track].guide.add(i, list, predictions[i], leader_us.value_or(1), seed);
  }
}

Pick ConfigSearch::take(const Pick& pick) {
  Track& track = track_of(pick);
  const bool opens = std::erase(lists_[pick.list].opening, pick.config) > 0;
  track.refined += opens ? 0 : 1;
  track.since_opening = opens ? 0 : track.since_opening + 1;
  track.guide.take(pick);
  ++lists_[pick.list].picked;
  ++picked_;
  return pick;
}

void ConfigSearch::remember(const Pick& pick, std::optional<double> time_us, Standing standing) {
  Track& track = track_of(pick);
  if (track.guide.is_tried(pick)) return;
  report(take(pick), time_us, standing);
  track.guide.show_all_but(0);
  // They may all be of a variant that was once asked for alone.
  if (lists_[pick.list].track == ours) track.refined = std::min(track.refined, effort_.refinement / 2);
}

void ConfigSearch::rule_out(const Pick& pick) {
  const int refined = track_of(pick).refined;
  remember(pick, std::nullopt);
  track_of(pick).refined = refined;
}

void ConfigSearch::suggest(const Pick& pick) {
  if (lists_[pick.list].track == ours) return suggestions_.push_back(pick);
  std::deque<std::size_t>& opening = lists_[pick.list].opening;
  if (!track_of(pick).guide.is_tried(pick) && std::ranges::count(opening, pick.config) == 0)
    opening.push_back(pick.config);
}

void ConfigSearch::set_rival(double time_us) { keep_least(rival_us_, time_us); }

void ConfigSearch::confine(std::size_t list, const std::vector<std::size_t>& configs) {
  Listed& listed = lists_[list];
  Track& track = tracks_[listed.track];
  std::vector<std::size_t> left;
  for (std::size_t i = 0; i < listed.size; ++i) {
    if (!std::ranges::binary_search(configs, i)) track.guide.leave_out({list, i});
    if (!track.guide.is_tried({list, i})) left.push_back(i);
  }
  listed.opening.clear();
  for (const std::size_t i : spread_over(left.size(), 1, effort_.opening_of_unknown))
    listed.opening.push_back(left[i]);
  track.refined = 0;
}

void ConfigSearch::report(const Pick& pick, std::optional<double> time_us, Standing standing) {
  ++reported_;
  Track& track = track_of(pick);
  if (standing == Standing::sound) {
    keep_least(lists_[pick.list].best_us, time_us);
  } else if (lists_[pick.list].track == ours) {
    time_us.reset();
  } else {
    track.flawed.push_back(pick);
  }
  track.guide.report(pick, time_us);
}

std::optional<double> ConfigSearch::best_us_of(std::size_t track) const {
  std::optional<double> best_us = track == ours ? rival_us_ : std::nullopt;
  for (const Listed& listed : lists_) {
    if (listed.track == track) keep_least(best_us, listed.best_us);
  }
  return best_us;
}

// Shows the guide what its next advice rests on: the opening, and all but the last few picks since. False if
// some of that is not yet in.
bool ConfigSearch::catch_up(Track& track) const {
  if (!effort_.unbounded) return track.guide.show_all_but(std::min(track.since_opening, effort_.lag - 1));
  track.guide.show_those_that_are_in();
  return track.guide.best_seen_us() || track.guide.unseen() == 0;
}

std::optional<Pick> ConfigSearch::next_opening(bool out_of_time) {
  std::optional<std::size_t> turn;
  for (std::size_t i = 0; i < lists_.size(); ++i) {
    if (lists_[i].opening.empty() || (out_of_time && lists_[i].picked > 0)) continue;
    if (!turn || lists_[i].picked < lists_[*turn].picked) turn = i;
  }
  return turn ? std::optional(take({*turn, lists_[*turn].opening.front()})) : std::nullopt;
}

std::optional<Pick> ConfigSearch::next_suggestion() {
  std::erase_if(suggestions_, [&](const Pick& pick) { return tracks_[ours].guide.is_tried(pick); });
  return suggestions_.empty() ? std::nullopt : std::optional(take(suggestions_.front()));
}

std::optional<Pick> ConfigSearch::next_within_limit() {
  Track& track = tracks_[ours];
  is_winding_down_ = picked_ >= *effort_.max_candidates || track.guide.is_exhausted();
  if (is_winding_down_ || !catch_up(track)) return std::nullopt;
  // The winners of similar layers get every third pick, from the second on.
  if (const auto pick = picked_ % 3 == 1 ? next_suggestion() : std::nullopt) return pick;
  return take(track.guide.advise(rival_us_).pick);
}

std::optional<Pick> ConfigSearch::next_refinement() {
  Track& track = tracks_[ours];
  is_winding_down_ =
      track.guide.is_exhausted() || (!effort_.unbounded && track.refined >= effort_.refinement);
  if (is_winding_down_ || !catch_up(track)) return std::nullopt;
  // Not among the first, which the compilers may have started on before the database was asked.
  if (const auto pick = track.guide.best_seen_us() ? next_suggestion() : std::nullopt) return pick;
  while (true) {
    const std::optional<double> seen_us = track.guide.best_seen_us();
    const bool is_at_goal = seen_us && std::min(*seen_us, rival_us_.value_or(INFINITY)) <= goal_us_;
    const Guide::Advice advice = track.guide.advise(rival_us_);
    is_winding_down_ = !effort_.unbounded && (is_at_goal || advice.gain < effort_.least_gain);
    if (!is_winding_down_) return take(advice.pick);
    // One more result may change that.
    if (track.guide.unseen() == 0 || !track.guide.show_all_but(track.guide.unseen() - 1)) return std::nullopt;
    if (const auto pick = next_suggestion()) return pick;
  }
}

bool ConfigSearch::deserves_more(std::size_t baseline) const {
  const int beyond_walk = tracks_[baseline].refined + 1 - effort_.baseline_walk;
  if (beyond_walk <= 0 || (effort_.unbounded && is_winding_down_)) return true;
  const std::optional<double> own_us = best_us_of(baseline);
  double best_us = INFINITY;
  for (std::size_t track = 0; track < tracks_.size(); ++track) {
    if (track != baseline) best_us = std::min(best_us, best_us_of(track).value_or(INFINITY));
  }
  if (!own_us) return false;
  const double share = 1 / (1 + std::pow(*own_us / best_us, share_exponent));
  if (effort_.unbounded) return beyond_walk <= share * (beyond_walk + refined());
  // Of a thorough search's picks, so that a baseline's time means the same in any search.
  return is_winding_down_ && std::min(*own_us, best_us) > goal_us_ &&
         beyond_walk <= share * Effort().refinement;
}

std::optional<Pick> ConfigSearch::next_of_baselines() {
  for (std::size_t baseline = ours + 1; baseline < tracks_.size(); ++baseline) {
    Track& track = tracks_[baseline];
    if (track.guide.is_exhausted() || !deserves_more(baseline) || !catch_up(track)) continue;
    if (track.refined >= effort_.baseline_walk) {
      for (const Pick& pick : std::exchange(track.flawed, {})) track.guide.report(pick, std::nullopt);
    }
    return take(track.guide.advise(std::nullopt).pick);
  }
  return std::nullopt;
}

// The most promising candidates may all fail, or be ruled out. Then the other variants get a pick each, in
// turn.
std::optional<Pick> ConfigSearch::next_for_want_of_a_winner() {
  const auto has_time = [](const Listed& listed) { return listed.best_us.has_value(); };
  if (reported_ < picked_ || rival_us_ || std::ranges::any_of(lists_, has_time)) return std::nullopt;
  const auto is_passed = [](const Listed& listed) { return listed.picked > 0 || listed.size == 0; };
  const auto turn = std::ranges::min_element(
      lists_, {}, [&](const Listed& listed) { return std::pair(is_passed(listed), listed.predicted_us); });
  if (turn == lists_.end() || is_passed(*turn)) return std::nullopt;
  return take({static_cast<std::size_t>(turn - lists_.begin()), 0});
}

std::optional<Pick> ConfigSearch::next(bool out_of_time) {
  std::optional<Pick> pick = next_opening(out_of_time);
  if (effort_.max_candidates && (!out_of_time || picked_ == 0)) pick = next_within_limit();
  if (!effort_.max_candidates && !out_of_time) {
    if (!pick) pick = next_of_baselines();
    if (!pick) pick = next_refinement();
    if (!pick) pick = next_of_baselines();  // which may have waited for the end of ours
  }
  return pick ? pick : next_for_want_of_a_winner();
}

}  // namespace convtune
