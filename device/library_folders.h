#pragma once

#include <filesystem>

namespace convtune {

// Has NVIDIA's libraries sought in this folder after $CONVTUNE_CUDA_PATH, and before the system's path.
// Call it before any of them is used.
void prefer_library_folder(const std::filesystem::path& folder);

}  // namespace convtune
