#pragma once

#include <functional>
#include <string>
#include <vector>

#include "db/results/records.h"

namespace convtune {

// What a layer's trials so far still say, so that a search need not repeat them.
class EarlierTrials {
 public:
  // How the present search measures.
  struct Terms {
    std::string timer;
    bool disturbed = false;
    Restrictions restrictions;
  };
  // Whether the candidate would be built the same way today.
  using IsCurrent = std::function<bool(const Trial&)>;

  explicit EarlierTrials(Terms terms) : terms_(std::move(terms)) {}

  // In the order of time. A wrong result, a crash or a hang strikes out the candidate's times before it.
  // A retired trial says nothing.
  void add(const Trial& trial);
  void forget(const std::function<bool(const Trial&)>& is_chosen) { std::erase_if(trials_, is_chosen); }
  const std::vector<Trial>& all() const { return trials_; }

  // The latest that can stand for a new trial of the candidate, or null. A failed build never does.
  const Trial* reusable(const std::string& hash) const;

  // The variant's fastest fixed candidate that may win, if that was pruned; otherwise null.
  const Trial* pruned_leader(const std::string& variant) const;

  bool has_failed_build(const std::string& variant, const IsCurrent& is_current) const;
  // Whether current candidates of the variant passed, and yet none is a finalist. That follows a full disk, a
  // return to an earlier library or source, and a stored Plan that fails later.
  bool lacks_finalist(const std::string& variant, const IsCurrent& is_current) const;

 private:
  bool is_time_reusable(const Trial& trial) const;

  Terms terms_;
  std::vector<Trial> trials_;
};

}  // namespace convtune
