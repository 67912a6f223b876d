#pragma once

#include <filesystem>

// The user's files that this process has read, so that no output replaces one that only another file names.
namespace convtune {

void note_input(const std::filesystem::path& path);
bool is_input(const std::filesystem::path& path);  // under any of its names

}  // namespace convtune
