#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "db/results/records.h"
#include "db/sqlite/connection.h"

// Trials, searches and pins to and from rows. The caller holds the transaction. Private to db/.
namespace convtune {

// The id of a tuning key within one file. None has id 0.
using KeyId = int64_t;

bool insert_trial(const sql::Connection& connection, KeyId id,
                  const Trial& trial);  // false if it was there
void insert_search(const sql::Connection& connection, KeyId id, const Search& search);

// In these, `key` is only copied into the trials.
std::optional<Trial> read_trial(const sql::Connection& connection, const std::string& trial_id,
                                const TuningKey& key);
std::optional<Trial> find_trial(const sql::Connection& connection, KeyId id, const TuningKey& key,
                                const std::function<bool(const Trial&)>& is_wanted);
std::vector<Trial> read_trials(const sql::Connection& connection, KeyId id,
                               const TuningKey& key);  // oldest first
// Only those that ranking looks at.
std::vector<Trial> read_deciding_trials(const sql::Connection& connection, KeyId id, const TuningKey& key);

std::vector<Search> read_searches(const sql::Connection& connection, KeyId id);
std::optional<Pin> read_pin(const sql::Connection& connection, KeyId id);

}  // namespace convtune
