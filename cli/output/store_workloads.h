#pragma once

#include <vector>

#include "cli/options/options.h"
#include "db/database.h"

namespace convtune::cli {

// Stores the workloads that read_sources() gave for these options, and gives each the name that it has there.
void store_workloads(std::vector<Workload>& workloads, Database& database, const Options& options);

}  // namespace convtune::cli
