#pragma once

#include <filesystem>
#include <vector>

#include "db/database.h"

namespace convtune {

// Adds all that the sources hold, in one transaction, and returns how many trials were new. Repeating it
// changes nothing, and the order of the sources does not matter. Throws InputError.
int64_t merge(Database& target, const std::vector<std::filesystem::path>& sources);

}  // namespace convtune
