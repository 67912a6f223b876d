#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>

namespace convtune {

// $CONVTUNE_CACHE_DIR, or convtune under $XDG_CACHE_HOME or ~/.cache. Empty if none of them is set.
std::filesystem::path kernel_cache_folder();

// Compiled kernels by job_hash(). Safe among processes; a damaged entry counts as missing.
std::optional<std::string> find_cached_kernel(const std::string& hash);
// That, or else what `compile` gives, which is stored. Warns once on standard error if it cannot be.
std::string cached_kernel(const std::string& hash, const std::function<std::string()>& compile);

}  // namespace convtune
