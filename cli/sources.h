#pragma once

#include <vector>

#include "cli/options.h"
#include "ops/workload.h"

namespace convtune::cli {

// The workloads of options.sources, each a file in any supported format, a built-in suite's name or a spec,
// after --batch, --dtype and --layout. Warnings go to standard error. Throws InputError.
std::vector<Workload> read_sources(const Options& options);

}  // namespace convtune::cli
