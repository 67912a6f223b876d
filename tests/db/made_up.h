#pragma once

#include <string>
#include <vector>

#include "base/hash.h"
#include "db/database.h"

// Made-up records, for tests of what is done with them.
namespace convtune::made_up {

inline TuningKey key(int batch = 2) {
  return {"conv n=" + std::to_string(batch) + " c=3 in=8x8 k=4", {"Test GPU", 90, 132}};
}

inline std::string plan_of(const Trial& trial) { return std::string("plan\0", 5) + trial.hash; }

inline Trial trial(const std::string& variant, double time_us, const TuningKey& where = key()) {
  return {.id = random_id(),
          .key = where,
          .variant = variant,
          .hash = variant,
          .timer = "cupti",
          .time_us = time_us};
}

inline Trial finalist(const std::string& variant, double time_us, const TuningKey& where = key()) {
  Trial made = trial(variant, time_us, where);
  made.plan_hash = content_hash(plan_of(made));
  return made;
}

// The trial after a change, so that a list of them reads as one expression.
template <class Member, class Value>
Trial with(Trial trial, Member Trial::*member, const Value& value) {
  trial.*member = value;
  if (trial.is_finalist()) trial.plan_hash = content_hash(plan_of(trial));
  return trial;
}

inline void conclude(Database& database, const std::vector<Trial>& finalists,
                     const std::string& first_hash = "first") {
  Database::Conclusion conclusion{.key = finalists.front().key, .finalists = finalists, .floor_us = 2};
  for (const Trial& each : finalists) {
    conclusion.plans.push_back(plan_of(each));
    conclusion.searches.push_back({.variant = each.variant, .first_hash = first_hash});
  }
  database.conclude(conclusion);
}

// "a b c"
inline std::string hashes(const std::vector<Trial>& trials) {
  std::string text;
  for (const Trial& each : trials) text += (text.empty() ? "" : " ") + each.hash;
  return text;
}

}  // namespace convtune::made_up
