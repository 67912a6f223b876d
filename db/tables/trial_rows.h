#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "db/results/records.h"
#include "db/sqlite/connection.h"

// Trials, searches and pins to and from rows. The caller holds the transaction. Private to db/.
namespace convtune {

// The id of a tuning key within one file. None has id 0.
using KeyId = int64_t;

// Both leave a record alone that is there already; the first returns whether it was new.
bool insert_trial(const sql::Connection& connection, KeyId id, const Trial& trial);
void insert_search(const sql::Connection& connection, KeyId id, const Search& search);

// In these, `key` is only copied into the trials. Those of a key come oldest first.
std::vector<Trial> read_trials(const sql::Connection& connection, KeyId id, const TuningKey& key);
// In the order of the ids, less those that have been pruned since.
std::vector<Trial> read_trials(const sql::Connection& connection, std::span<const std::string> ids,
                               const TuningKey& key);
std::optional<Trial> find_trial(const sql::Connection& connection, KeyId id, const TuningKey& key,
                                const Restrictions& restrictions);
// Only those that ranking looks at.
std::vector<Trial> read_deciding_trials(const sql::Connection& connection, KeyId id, const TuningKey& key);

std::vector<Search> read_searches(const sql::Connection& connection, KeyId id);
std::optional<Pin> read_pin(const sql::Connection& connection, KeyId id);

// Derives the winner that the views show.
void store_winner(const sql::Connection& connection, KeyId id);

}  // namespace convtune
