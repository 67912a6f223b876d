#pragma once

#include <filesystem>
#include <string_view>

#include "cli/options/options.h"

// No output replaces a database, a file that belongs beside one, or a file that the command reads.
// Both throw InputError.
namespace convtune::cli {

// Before the work, for the files that the options name.
void check_output(const Options& options);

void write_output(const std::filesystem::path& path, std::string_view bytes);

}  // namespace convtune::cli
