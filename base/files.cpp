#include "base/files.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <linux/limits.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <sys/xattr.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <set>

#include "base/descriptor.h"
#include "base/error.h"
#include "base/hash.h"

namespace convtune {
namespace fs = std::filesystem;
namespace {

std::mutex inputs_mutex;
std::set<fs::path> inputs;

// A link such as /proc/self/fd/1, behind /dev/stdout, stands for an open file and not for a name.
bool is_descriptor_link(const fs::path& link) {
  struct statfs system {};
  return statfs(fs::absolute(link).parent_path().c_str(), &system) == 0 && system.f_type == PROC_SUPER_MAGIC;
}

// These return false with errno set.
bool write_all(const Descriptor& file, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = write(file.get(), bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR) return false;
    if (count > 0) bytes.remove_prefix(count);
  }
  return true;
}

bool copy_access(const fs::path& from, const struct stat& status, const Descriptor& to) {
  // Only root can give a file away, and only a group's member can give it to that group.
  const bool same_group = fchown(to.get(), status.st_uid, status.st_gid) == 0 ||
                          fchown(to.get(), static_cast<uid_t>(-1), status.st_gid) == 0;
  constexpr const char* acl_name = "system.posix_acl_access";
  std::string acl(XATTR_SIZE_MAX, 0);
  if (const ssize_t size = getxattr(from.c_str(), acl_name, acl.data(), acl.size()); size < 0) {
    fremovexattr(to.get(), acl_name);  // one that it inherited from the folder
  } else if (fsetxattr(to.get(), acl_name, acl.data(), size, 0) != 0) {
    return false;
  }
  mode_t mode = status.st_mode & ACCESSPERMS;
  if (!same_group) mode &= ~S_IRWXG | (mode & S_IRWXO) << 3;  // another group gets no more than anyone
  // A file system that refuses this has the same permissions for all its files.
  return fchmod(to.get(), mode) == 0 || errno == EPERM || errno == EOPNOTSUPP || errno == ENOSYS;
}

// Returns 0 or the error number.
int write_through(const fs::path& path, std::string_view bytes) {
  Descriptor file(open(path.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC));
  return file && write_all(file, bytes) && file.close() ? 0 : errno;
}

int write_and_rename(const fs::path& path, std::string_view bytes) {
  struct stat old {};
  const bool replaces = stat(path.c_str(), &old) == 0;
  const fs::path partial = path.parent_path() / ("." + random_id() + ".partial");
  Descriptor file(open(partial.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, replaces ? 0600 : 0666));
  // Without the sync, a power cut could leave neither the old content nor the new.
  if (file && write_all(file, bytes) &&
      (!replaces || (copy_access(path, old, file) && fsync(file.get()) == 0)) && file.close() &&
      std::rename(partial.c_str(), path.c_str()) == 0) {
    return 0;
  }
  const int error = errno;
  std::remove(partial.c_str());
  return error;
}

}  // namespace

std::string read_file(const fs::path& path) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  std::string bytes;
  std::array<char, 1 << 16> chunk{};
  while (const ssize_t count = file ? TEMP_FAILURE_RETRY(read(file.get(), chunk.data(), chunk.size())) : -1) {
    if (count < 0) {
      const char* reason = std::strerror(errno);
      throw InputError(
          fmt::format("cannot read {}: {}. Check the path and its permissions.", path.string(), reason));
    }
    bytes.append(chunk.data(), count);
  }
  return bytes;
}

fs::path follow_links(fs::path path) {
  constexpr int most_links = 40;  // as in the kernel
  for (int i = 0; i < most_links; ++i) {
    std::error_code no_link;
    const fs::path target = fs::read_symlink(path, no_link);
    if (no_link || is_descriptor_link(path)) break;
    path = path.parent_path() / target;
  }
  return path;
}

void write_file(const fs::path& path, std::string_view bytes) {
  const fs::path target = follow_links(path);
  std::error_code ignored;
  const fs::file_status status = fs::symlink_status(target, ignored);
  const bool replaceable = !fs::exists(status) || fs::is_regular_file(status);
  if (const int error = replaceable ? write_and_rename(target, bytes) : write_through(target, bytes)) {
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

void note_input(const fs::path& path) {
  const std::lock_guard lock(inputs_mutex);
  inputs.insert(path);
}

bool is_input(const fs::path& path) {
  const std::lock_guard lock(inputs_mutex);
  std::error_code missing;
  return std::ranges::any_of(inputs,
                             [&](const fs::path& input) { return fs::equivalent(path, input, missing); });
}

}  // namespace convtune
