#pragma once

#include <functional>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "db/database.h"
#include "tuner/history/earlier_trials.h"
#include "tuner/search/tune_options.h"
#include "tuner/worker/tuning_device.h"

namespace convtune {

// The books of one layer: what the database leaves for a search to do, where that resumes, and what to store
// of it. It measures nothing and writes nothing.
class LayerHistory {
 public:
  LayerHistory(const Problem& problem, std::vector<SearchSpace> spaces, const TuneOptions& options,
               const TuningDevice& device, const Database& database);

  // The spaces without a current search. The picks of a ConfigSearch index these.
  const std::vector<SearchSpace>& unsearched() const { return spaces_; }
  Candidate candidate_of(const Trial& trial) const;  // of one of those, as it would be built today
  const std::optional<Pin>& pin() const { return pin_; }
  // Whether it repeats a search that an earlier sweep found disturbed.
  bool is_second_try() const { return is_second_try_; }
  // A warning if the winner was retired, and this search cannot replace it.
  const std::optional<std::string>& unreplaced_winner() const { return unreplaced_winner_; }
  // A warning if the layer has a pin that names no finalist.
  std::optional<std::string> idle_pin() const;

  // For each new trial, once it is stored.
  void add(const Trial& trial) { earlier_.add(trial); }
  // After a fault, which may have revoked the winner, and once the finalists are stored.
  void read_winner();
  // Whether a variant that was left out has since lost the leader that outran it.
  bool has_reopened_a_variant() const;

  // Has those candidates measured that neither a limit nor pruning may pass over. `measure` leads to add().
  void warm_start(const std::function<void(Candidate)>& measure) const;
  // Tells a new search what is known, and returns the trials that still hold.
  std::vector<Trial> resume(ConfigSearch& search) const;
  // The stored finalists to time again beside the new ones.
  std::vector<Trial> stored_rivals() const;
  // What to store once the search has ended with these trials, so many of them beyond its opening, and its
  // winner is read.
  std::vector<Search> finished_searches(const std::vector<Trial>& trials, const std::vector<Trial>& rejected,
                                        int refined, bool disturbed) const;

 private:
  const Trial* winner() const { return ranking_.empty() ? nullptr : &ranking_.front(); }
  void keep_if_unsearched(SearchSpace space);
  Reach reach_of(std::size_t space, int64_t tried, int refined) const;
  void find_replacements(const std::vector<Trial>& stored);
  void add_replacements(const SearchSpace& space, const Trial& retired, std::vector<Trial> stored);
  std::optional<Candidate> untried_winner_in(const SearchSpace& space) const;
  const SearchSpace* space_of(const Trial& trial) const;
  Candidate candidate_of(const Variant& variant, const Trial& trial) const;
  bool is_outdated(const Trial& trial) const;
  std::optional<Pick> pick_of(const Trial& trial) const;

  const TuneOptions& options_;
  const TuningDevice& device_;
  const Database& database_;
  Target target_;
  TuningKey key_;
  std::optional<Pin> pin_;
  EarlierTrials earlier_;
  std::vector<Search> finished_;
  std::vector<Trial> ranking_;
  std::vector<SearchSpace> spaces_;
  std::vector<Search> planned_;                   // of spaces_
  std::set<std::string> failed_to_build_before_;  // variants
  std::vector<Candidate> replacements_;           // for a retired winner
  std::optional<std::string> unreplaced_winner_;
  bool is_second_try_ = false;
};

}  // namespace convtune
