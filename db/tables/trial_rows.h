#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "db/results/records.h"
#include "db/sqlite/connection.h"

// Trials and pins to and from rows. The caller holds the transaction. Private to db/.
namespace convtune {

// The id of a setting within one file. No setting has id 0.
using SettingId = int64_t;

bool insert_trial(const sql::Connection& connection, SettingId id,
                  const Trial& trial);  // false if it was there

// In these, `setting` is only copied into the trials.
std::optional<Trial> read_trial(const sql::Connection& connection, const std::string& trial_id,
                                const Setting& setting);
std::optional<Trial> find_trial(const sql::Connection& connection, SettingId id, const Setting& setting,
                                const std::function<bool(const Trial&)>& is_wanted);
std::vector<Trial> read_trials(const sql::Connection& connection, SettingId id,
                               const Setting& setting);  // oldest first
// Only those that ranking looks at.
std::vector<Trial> read_deciding_trials(const sql::Connection& connection, SettingId id,
                                        const Setting& setting);

std::optional<Pin> read_pin(const sql::Connection& connection, SettingId id);

}  // namespace convtune
