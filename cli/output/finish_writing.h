#pragma once

#include "cli/options/options.h"
#include "db/database.h"

namespace convtune::cli {

// Ends a command that wrote: the file by itself then holds everything, or the user is told why not.
void finish_writing(Database& database, const Options& options);

}  // namespace convtune::cli
