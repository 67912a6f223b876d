#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace convtune {

// Both throw InputError with the system's reason.
std::string read_file(const std::filesystem::path& path);
// Writes beside the target and renames, so that readers and crashes never leave half a file. A link stays,
// and so do the owner and permissions of a file that is replaced. A pipe or a device is written as it is.
void write_file(const std::filesystem::path& path, std::string_view bytes);

// The name that a chain of symbolic links ends at, which need not exist.
std::filesystem::path follow_links(std::filesystem::path path);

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

// The user's files that this process has read, so that no output replaces one that only another file names.
void note_input(const std::filesystem::path& path);
bool is_input(const std::filesystem::path& path);  // under any of its names

}  // namespace convtune
