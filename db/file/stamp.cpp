#include "db/file/stamp.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <cerrno>

namespace convtune::sql {

Stamp stamp_of(const std::filesystem::path& path) {
  constexpr std::int64_t ns = 1'000'000'000;
  struct statx fresh {};
  if (statx(AT_FDCWD, path.c_str(), AT_STATX_FORCE_SYNC, STATX_INO | STATX_SIZE | STATX_MTIME, &fresh) == 0)
    return {fresh.stx_ino, fresh.stx_size, fresh.stx_mtime.tv_sec * ns + fresh.stx_mtime.tv_nsec};
  struct stat cached {};  // older container runtimes forbid statx
  if (errno == ENOENT || stat(path.c_str(), &cached) != 0) return {};
  return {cached.st_ino, static_cast<std::uint64_t>(cached.st_size),
          cached.st_mtim.tv_sec * ns + cached.st_mtim.tv_nsec};
}

}  // namespace convtune::sql
