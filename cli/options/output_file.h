#pragma once

#include <filesystem>
#include <string_view>

#include "cli/options/options.h"
#include "db/database.h"

// No output replaces a database, a file that belongs beside one, or a file that the command reads.
// All throw InputError.
namespace convtune::cli {

// Before the work, for the files that the options name.
void check_output(const Options& options);

void write_output(const std::filesystem::path& path, std::string_view bytes);

// Ends a command that wrote: the file by itself then holds everything, or the user is told why not.
void finish_writing(Database& database, const Options& options);

}  // namespace convtune::cli
