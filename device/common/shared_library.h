#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace convtune {

inline constexpr const char* cuda_libraries_remedy =
    "Run scripts/quickstart or `pip install 'convtune[cuda]'`, or set CONVTUNE_CUDA_PATH to the folders of "
    "CUDA 13 and cuDNN 9.";

// One of NVIDIA's libraries, loaded on first use so that commands that do not need it work without it.
// It is sought in $CONVTUNE_CUDA_PATH, on the system's path, in $CUDA_HOME and where the build found it.
class SharedLibrary {
 public:
  // `companions` are files that the library itself opens by name; they are loaded first from the same folder.
  SharedLibrary(std::string file_name, std::string remedy, const std::vector<std::string>& companions = {});

  bool available() const { return handle_ != nullptr; }
  // Why it is not available, with the remedy.
  std::string problem() const;
  // Throws InputError if the library or the symbol is missing.
  void* symbol(const char* name) const;

 private:
  std::string file_name_;
  std::string remedy_;
  std::string failure_;
  void* handle_ = nullptr;
};

// Has NVIDIA's libraries sought in this folder after $CONVTUNE_CUDA_PATH, and before the system's path.
// Call it before any of them is used.
void prefer_library_folder(const std::filesystem::path& folder);

}  // namespace convtune

#define CONVTUNE_QUOTE(name) #name

// The function `name` of a SharedLibrary, looked up once. `name` is expanded before it is quoted, because
// NVIDIA's headers rename functions: cuMemAlloc is cuMemAlloc_v2.
#define CONVTUNE_SYMBOL(library, name)                                               \
  ([] {                                                                              \
    static const auto looked_up =                                                    \
        reinterpret_cast<decltype(&(name))>((library).symbol(CONVTUNE_QUOTE(name))); \
    return looked_up;                                                                \
  }())
