#pragma once

#include <string_view>

#include "db/results/records.h"

namespace convtune {

// Why this release no longer trusts what an earlier one passed; empty if it does.
std::string_view retirement(const Trial& trial);

inline bool is_retired(const Trial& trial) { return !retirement(trial).empty(); }

// Neither flawed nor retired.
inline bool is_sound(const Trial& trial) { return trial.flaw.empty() && !is_retired(trial); }

// Of a trial that is not sound: "is flawed: ..." or "is retired: ...".
std::string why_unsound(const Trial& trial);

}  // namespace convtune
