#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace convtune {

// $CONVTUNE_CACHE_DIR, or convtune under $XDG_CACHE_HOME or ~/.cache. Empty if none of them is set.
std::filesystem::path kernel_cache_folder();

// Compiled kernels by job_hash(). Safe among processes; a damaged entry counts as missing.
std::optional<std::string> find_cached_kernel(const std::string& hash);
// Warns once on standard error if the folder cannot be written.
void cache_kernel(const std::string& hash, std::string_view binary);

}  // namespace convtune
