#include "device/common/shared_library.h"

#include <dlfcn.h>
#include <fmt/core.h>

#include <cstdlib>
#include <filesystem>

#include "base/error.h"
#include "base/text.h"

namespace convtune {
namespace {

using Folders = std::vector<std::filesystem::path>;

Folders folders_in(const char* list) {
  Folders folders;
  for (const std::string_view folder : split(list != nullptr ? list : "", ':')) {
    if (!folder.empty()) folders.emplace_back(folder);
  }
  return folders;
}

Folders& preferred_folders() {
  static Folders folders = folders_in(std::getenv("CONVTUNE_CUDA_PATH"));
  return folders;
}

Folders fallback_folders() {
  Folders folders = folders_in(CONVTUNE_NVIDIA_LIBRARY_DIRS);
  if (const char* home = std::getenv("CUDA_HOME")) {
    const std::filesystem::path root(home);
    folders.insert(folders.begin(), {root / "lib64", root / "lib", root / "extras/CUPTI/lib64"});
  }
  return folders;
}

// A name stands for each of its versions: NVRTC's companion is numbered after the toolkit's minor release.
void load_companions(const std::filesystem::path& folder, const std::vector<std::string>& names) {
  for (const std::string& name : names) {
    std::error_code ignored;
    for (const auto& entry : std::filesystem::directory_iterator(folder, ignored)) {
      if (entry.path().filename().string().starts_with(name)) dlopen(entry.path().c_str(), RTLD_NOW);
    }
  }
}

}  // namespace

void prefer_library_folder(const std::filesystem::path& folder) { preferred_folders().push_back(folder); }

// Libraries are never closed: NVIDIA's keep threads and exit handlers. A copy that the process already has
// comes before any other, since two versions of cuDNN cannot share one.
SharedLibrary::SharedLibrary(std::string file_name, std::string remedy,
                             const std::vector<std::string>& companions)
    : file_name_(std::move(file_name)),
      remedy_(std::move(remedy)),
      handle_(dlopen(file_name_.c_str(), RTLD_NOW | RTLD_NOLOAD)) {
  const auto load = [&](const std::filesystem::path& file) {
    handle_ = dlopen(file.c_str(), RTLD_NOW);
    if (handle_ == nullptr) failure_ = dlerror();
  };
  const auto search = [&](const Folders& folders) {
    for (const auto& folder : folders) {
      std::error_code ignored;
      if (handle_ != nullptr || !std::filesystem::exists(folder / file_name_, ignored)) continue;
      load_companions(folder, companions);
      load(folder / file_name_);
    }
  };
  search(preferred_folders());
  if (handle_ == nullptr) load(file_name_);
  search(fallback_folders());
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
