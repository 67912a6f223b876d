#pragma once

#include <functional>
#include <string>
#include <vector>

#include "db/database.h"

namespace convtune {

// Adds all that the sources hold, in one transaction, and returns how many trials were new. Repeating it
// changes nothing, and the order of the sources does not matter. Throws InputError.
int64_t merge(Database& target, const std::vector<std::filesystem::path>& sources);

// What is damaged, one sentence each; nothing if the database is whole.
std::vector<std::string> find_damage(const Database& database);
// Also of a file that is too damaged to open.
std::vector<std::string> find_damage(const std::filesystem::path& path);

// The finalist's Plan, for copying elsewhere. Throws InputError if it is damaged.
std::string intact_plan(const Database& database, const Trial& finalist);

struct Pruned {
  int64_t stale_trials = 0;
  int64_t replaced_finalists = 0;  // timed again since, or revoked
  int64_t damaged_finalists = 0;
  int64_t plans = 0;
};

// Removes what can no longer win, and shrinks the file. A stale finalist still runs, so it stays while it is
// pinned, and until its layer has been tuned again.
Pruned prune(Database& database, const std::function<bool(const Trial&)>& is_stale);

// Copies the log into the file, as far as readers allow, so that after a kill the file alone has what was
// stored until now. Returns whether it has. Throws InputError.
bool checkpoint(Database& database);

}  // namespace convtune
