#pragma once

#include <filesystem>
#include <vector>

#include "db/database.h"

namespace convtune {

// Writes a database that holds only what an application needs of these settings: the winner under the
// restrictions and the fastest size-generic finalist, with their Plans. The workloads supply the names;
// each layer of one without a name is stored as a bare spec is.
// It replaces a file only if that is an earlier export of `source`. Throws InputError.
void export_winners(const Database& source, const std::vector<Setting>& settings,
                    const std::vector<Workload>& workloads, const Restrictions& restrictions,
                    const std::filesystem::path& path);

}  // namespace convtune
