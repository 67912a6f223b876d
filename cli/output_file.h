#pragma once

#include "cli/options.h"

namespace convtune::cli {

// Throws InputError if --output names a database, or a file that the command reads.
void check_output(const Options& options);

}  // namespace convtune::cli
