#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace convtune {

// Both throw InputError with the system's reason.
std::string read_file(const std::filesystem::path& path);
// Writes beside the target and renames, so that readers and crashes never leave half a file.
void write_file(const std::filesystem::path& path, std::string_view bytes);

// A private folder that is removed with everything in it.
class TemporaryFolder {
 public:
  TemporaryFolder();
  ~TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

}  // namespace convtune
