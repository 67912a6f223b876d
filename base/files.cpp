#include "base/files.h"

#include <fmt/core.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "base/error.h"
#include "base/hash.h"

namespace convtune {
namespace fs = std::filesystem;
namespace {

// Returns 0 or the error number.
int write_directly(const fs::path& path, std::string_view bytes) {
  std::FILE* file = std::fopen(path.c_str(), "wb");
  if (file == nullptr) return errno;
  const int error = std::fwrite(bytes.data(), 1, bytes.size(), file) == bytes.size() ? 0 : errno;
  return std::fclose(file) == 0 ? error : errno;
}

int write_and_rename(const fs::path& path, std::string_view bytes) {
  const fs::path partial = path.parent_path() / ("." + random_id() + ".partial");
  int error = write_directly(partial, bytes);
  if (error == 0 && std::rename(partial.c_str(), path.c_str()) != 0) error = errno;
  if (error != 0) std::remove(partial.c_str());
  return error;
}

}  // namespace

std::string read_file(const fs::path& path) {
  std::string bytes;
  std::FILE* file = std::fopen(path.c_str(), "rb");
  int error = file == nullptr ? errno : 0;
  if (file != nullptr) {
    std::array<char, 1 << 16> chunk{};
    while (const std::size_t count = std::fread(chunk.data(), 1, chunk.size(), file)) {
      bytes.append(chunk.data(), count);
    }
    if (std::ferror(file) != 0) error = errno;
    std::fclose(file);
  }
  if (error != 0) {
    throw InputError(fmt::format("cannot read {}: {}. Check the path and its permissions.", path.string(),
                                 std::strerror(error)));
  }
  return bytes;
}

void write_file(const fs::path& path, std::string_view bytes) {
  // Renaming would replace a link, a pipe or /dev/stdout instead of writing through it.
  std::error_code ignored;
  const fs::file_status status = fs::symlink_status(path, ignored);
  const bool replaceable = !fs::exists(status) || fs::is_regular_file(status);
  if (const int error = replaceable ? write_and_rename(path, bytes) : write_directly(path, bytes)) {
    throw InputError(fmt::format("cannot write {}: {}. Check the folder, its permissions and its free space.",
                                 path.string(), std::strerror(error)));
  }
}

TemporaryFolder::TemporaryFolder() {
  const char* parent = std::getenv("TMPDIR");
  std::string name = fmt::format("{}/convtune-XXXXXX", parent != nullptr && *parent != 0 ? parent : "/tmp");
  if (mkdtemp(name.data()) == nullptr) {
    throw InputError(fmt::format("cannot make the temporary folder {}: {}. Set TMPDIR to a writable folder.",
                                 name, std::strerror(errno)));
  }
  path_ = name;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

}  // namespace convtune
