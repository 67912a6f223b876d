#pragma once

#include <filesystem>
#include <vector>

#include "db/database.h"

namespace convtune {

// Writes a database that holds only what an application needs of these keys. Within the restrictions, that is
// the winner, the fastest size-generic finalist and cuDNN's fastest, with their Plans. For a report, it adds
// the failures and the times of so many `losers` a key, if not 0. The workloads supply the names; each layer
// of one without a name is stored as a bare spec is.
// It replaces a file only if that is an earlier export whose trials `source` still has. Throws InputError.
void export_winners(const Database& source, const std::vector<TuningKey>& keys,
                    const std::vector<Workload>& workloads, const Restrictions& restrictions,
                    const std::filesystem::path& path, int64_t losers = 0);

}  // namespace convtune
