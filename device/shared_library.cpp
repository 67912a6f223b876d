#include "device/shared_library.h"

#include <dlfcn.h>
#include <fmt/core.h>

#include <cstdlib>
#include <filesystem>

#include "base/error.h"
#include "base/text.h"

namespace convtune {
namespace {

std::vector<std::filesystem::path> fallback_folders() {
  std::vector<std::filesystem::path> folders;
  const auto add_list = [&](const char* list) {
    for (const std::string_view folder : split(list != nullptr ? list : "", ':')) {
      if (!folder.empty()) folders.emplace_back(folder);
    }
  };
  add_list(std::getenv("CONVTUNE_CUDA_PATH"));
  if (const char* home = std::getenv("CUDA_HOME")) {
    for (const char* below : {"lib64", "lib", "extras/CUPTI/lib64"})
      folders.push_back(std::filesystem::path(home) / below);
  }
  add_list(CONVTUNE_NVIDIA_LIBRARY_DIRS);
  return folders;
}

}  // namespace

// Libraries are never closed: NVIDIA's keep threads and exit handlers.
SharedLibrary::SharedLibrary(std::string file_name, std::string remedy,
                             const std::vector<std::string>& companions)
    : file_name_(std::move(file_name)),
      remedy_(std::move(remedy)),
      handle_(dlopen(file_name_.c_str(), RTLD_NOW)) {
  if (handle_ != nullptr) return;
  failure_ = dlerror();
  for (const auto& folder : fallback_folders()) {
    std::error_code ignored;
    if (!std::filesystem::exists(folder / file_name_, ignored)) continue;
    for (const std::string& companion : companions) dlopen((folder / companion).c_str(), RTLD_NOW);
    handle_ = dlopen((folder / file_name_).c_str(), RTLD_NOW);
    if (handle_ != nullptr) return;
    failure_ = dlerror();
  }
}

std::string SharedLibrary::problem() const { return fmt::format("cannot load {}. {}", failure_, remedy_); }

void* SharedLibrary::symbol(const char* name) const {
  if (handle_ == nullptr) throw InputError(problem());
  void* address = dlsym(handle_, name);
  if (address == nullptr)
    throw InputError(fmt::format("{} is too old: it lacks {}. {}", file_name_, name, remedy_));
  return address;
}

}  // namespace convtune
