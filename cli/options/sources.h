#pragma once

#include <vector>

#include "cli/options/options.h"
#include "ops/workload.h"

namespace convtune::cli {

// The workloads of options.sources, each a file in any supported format, a built-in suite's name or a spec,
// after --batch, --dtype and --layout. Warnings go to standard error. Throws InputError.
std::vector<Workload> read_sources(const Options& options);

// A spec given on the command line is a workload of its own, named by that spec. Results show it without a
// name.
bool is_bare_spec(const Workload& workload);

}  // namespace convtune::cli
