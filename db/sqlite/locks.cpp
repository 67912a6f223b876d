#include "db/sqlite/locks.h"

#include <fcntl.h>
#include <sqlite3.h>
#include <sys/stat.h>

#include <cerrno>
#include <cstdarg>
#include <map>
#include <mutex>

#include "base/descriptor.h"
#include "base/error.h"

namespace convtune::sql {
namespace {

struct OpenFile {
  pid_t opener = 0;  // a forked child shares the locks of what it inherits, and must leave them alone
  int access = 0;
  bool is_spare = false;  // SQLite has closed it
};

struct OpenFiles {
  std::mutex mutex;
  std::map<int, OpenFile> by_descriptor;
};

OpenFiles& open_files() {
  static auto& files = *new OpenFiles;  // never destroyed: a static Dispatcher closes its file later still
  return files;
}

bool is_locked_by_another(int descriptor) {
  struct flock whole = {.l_type = F_WRLCK};
  return fcntl(descriptor, F_OFD_GETLK, &whole) == 0 && whole.l_type != F_UNLCK;
}

bool is_file_at(int descriptor, const char* path) {
  struct stat opened {};
  struct stat named {};
  return fstat(descriptor, &opened) == 0 && stat(path, &named) == 0 && opened.st_dev == named.st_dev &&
         opened.st_ino == named.st_ino;
}

int open_or_reuse(const char* path, int flags, int mode) {
  OpenFiles& files = open_files();
  const std::lock_guard lock(files.mutex);
  const OpenFile wanted{getpid(), flags & O_ACCMODE};
  for (auto& [descriptor, file] : files.by_descriptor) {
    if (file.is_spare && file.opener == wanted.opener && file.access == wanted.access &&
        is_file_at(descriptor, path)) {
      file.is_spare = false;
      return descriptor;
    }
  }
  const int descriptor = open(path, flags, mode);
  if (descriptor >= 0) files.by_descriptor[descriptor] = wanted;
  return descriptor;
}

// The other lock may be this program's own, so the descriptor stays open until the file has none.
int close_once_unlocked(int descriptor) {
  OpenFiles& files = open_files();
  const std::lock_guard lock(files.mutex);
  OpenFile& closed = files.by_descriptor[descriptor];
  struct flock whole = {.l_type = F_UNLCK};
  if (closed.opener == getpid()) fcntl(descriptor, F_OFD_SETLK, &whole);
  closed.is_spare = true;
  std::erase_if(files.by_descriptor, [](const auto& entry) {
    if (!entry.second.is_spare || is_locked_by_another(entry.first)) return false;
    close(entry.first);
    return true;
  });
  return 0;
}

int fcntl_by_open_file(int descriptor, int command, ...) {
  std::va_list arguments;
  va_start(arguments, command);
  void* const argument = va_arg(arguments, void*);
  va_end(arguments);
  if (command == F_GETLK || command == F_SETLK || command == F_SETLKW) {
    static_cast<struct flock*>(argument)->l_pid = 0;
    command = command == F_GETLK ? F_OFD_GETLK : command == F_SETLK ? F_OFD_SETLK : F_OFD_SETLKW;
  }
  return fcntl(descriptor, command, argument);
}

// SQLite pools the locks of connections whose files have one device and inode. Now each needs its own.
int fstat_as_own_device(int descriptor, struct stat* status) {
  const int result = fstat(descriptor, status);
  status->st_dev = ~static_cast<dev_t>(descriptor);
  return result;
}

// Linux has had them since 3.15, but a sandbox that imitates it may not.
bool has_open_file_locks() {
  const Descriptor any(open("/dev/null", O_RDONLY | O_CLOEXEC));
  struct flock whole = {.l_type = F_RDLCK};
  return fcntl(any.get(), F_OFD_GETLK, &whole) == 0 || errno != EINVAL;
}

}  // namespace

void keep_locks_apart() {
  if (!has_open_file_locks()) {
    throw InputError(
        "cannot open a database safely: this kernel or sandbox has no open file description locks "
        "(F_OFD_SETLK). Use Linux 3.15 or later, or a sandbox that has them.");
  }
  static std::once_flag once;
  std::call_once(once, [] {
    sqlite3_vfs* const vfs = sqlite3_vfs_find("unix");
    const auto replace = [vfs](const char* name, auto* function) {
      vfs->xSetSystemCall(vfs, name, reinterpret_cast<sqlite3_syscall_ptr>(function));
    };
    replace("open", open_or_reuse);
    replace("close", close_once_unlocked);
    replace("fcntl", fcntl_by_open_file);
    replace("fstat", fstat_as_own_device);
  });
}

}  // namespace convtune::sql
