#include "db/file/claim.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <glib.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <condition_variable>
#include <cstring>
#include <fstream>
#include <map>
#include <optional>
#include <random>
#include <thread>
#include <vector>

#include "base/descriptor.h"
#include "base/error.h"
#include "base/files.h"
#include "base/hash.h"
#include "base/terminal_text.h"
#include "db/file/sqlite_files.h"

namespace convtune::sql {
namespace fs = std::filesystem;
namespace {

using Clock = std::chrono::steady_clock;

// Hidden, since it holds no data: `cp FILE*` should not meet it.
fs::path writers_of(const fs::path& database) {
  return database.parent_path() / fmt::format(".{}-writers", database.filename().string());
}

// Processes share locks and memory if one running kernel gives them the folder through one mount. A host's
// name cannot tell: containers on one machine differ in it, and clones of a machine do not.
std::string machine_of(const fs::path& database) {
  std::string boot;
  if (!std::getline(std::ifstream("/proc/sys/kernel/random/boot_id"), boot)) boot = g_get_host_name();
  struct stat folder {};
  stat(database.parent_path().c_str(), &folder);
  return content_hash(fmt::format("{} {}", boot, folder.st_dev));
}

// An entry is named MACHINE-RANDOM@HOST.
bool is_of(const fs::path& entry, const std::string& machine) {
  return entry.filename().string().starts_with(machine);
}

std::string host_of(const fs::path& entry) {
  const std::string name = entry.filename();
  return printable(name.substr(name.find('@') + 1));
}

std::vector<fs::path> entries_in(const fs::path& folder) {
  std::vector<fs::path> entries;
  if (!stamp_of(folder).exists()) return entries;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); entry != fs::directory_iterator();
       entry.increment(error)) {
    if (entry->path().filename().string().find('@') != std::string::npos) entries.push_back(*entry);
  }
  return entries;
}

std::vector<fs::path> entries_of_others(const fs::path& database) {
  std::vector<fs::path> entries = entries_in(writers_of(database));
  if (entries.empty()) return entries;
  std::erase_if(entries, [own = machine_of(database)](const fs::path& entry) { return is_of(entry, own); });
  return entries;
}

// Where locks do reach other machines, this also finds a writer there that is suspended.
bool is_locked(const fs::path& entry) {
  const Descriptor file(open(entry.c_str(), O_RDONLY | O_CLOEXEC));
  return file && flock(file.get(), LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK;
}

void remove_dead_entries_of(const std::string& machine, const fs::path& folder) {
  for (const fs::path& entry : entries_in(folder)) {
    if (!is_of(entry, machine)) continue;
    const Descriptor file(open(entry.c_str(), O_RDONLY | O_CLOEXEC));
    if (file && flock(file.get(), LOCK_SH | LOCK_NB) == 0) unlink(entry.c_str());
  }
}

// Tells living writers from silent ones by whether their entries change, so that no two clocks are compared.
class Watch {
 public:
  void look_at(const std::vector<fs::path>& entries) {
    std::erase_if(seen_, [&](const auto& entry) { return std::ranges::count(entries, entry.first) == 0; });
    for (const fs::path& entry : entries) {
      const Stamp stamp = stamp_of(entry);
      Seen& seen = seen_.try_emplace(entry, Seen{stamp, Clock::now()}).first->second;
      seen.has_just_stirred = seen.stamp != stamp || is_locked(entry);
      if (seen.has_just_stirred) seen = {stamp, Clock::now(), true};
    }
  }
  bool all_silent_for(Clock::duration time) const {
    return std::ranges::all_of(seen_,
                               [&](const auto& entry) { return Clock::now() - entry.second.since > time; });
  }
  std::optional<fs::path> living() const {
    const auto found =
        std::ranges::find_if(seen_, [](const auto& entry) { return entry.second.has_just_stirred; });
    return found == seen_.end() ? std::nullopt : std::optional(found->first);
  }

 private:
  struct Seen {
    Stamp stamp;
    Clock::time_point since;
    bool has_just_stirred = false;
  };
  std::map<fs::path, Seen> seen_;
};

// A silent writer may only be suspended, even in the middle of a write. So the files are replaced by copies,
// and those that it has open are no longer the database.
void shut_out(const std::vector<fs::path>& entries, const fs::path& database) {
  for (const fs::path& entry : entries) {
    if (unlink(entry.c_str()) == 0 || errno == ENOENT) continue;
    throw InputError(fmt::format("cannot remove {}, which a writer on {} left: {}. Have its owner remove it.",
                                 entry.string(), host_of(entry), std::strerror(errno)));
  }
  for (const fs::path& file : {log_of(database), database}) {
    if (stamp_of(file).exists()) write_file(file, read_file(file));
  }
  unlink(index_of(database).c_str());
}

}  // namespace

class Claim::Entry {
 public:
  Entry(const fs::path& database, const std::string& machine, Clock::duration beat) {
    const fs::path folder = writers_of(database);
    struct stat parent {};
    stat(database.parent_path().c_str(), &parent);
    // Until it is locked, another writer may remove the entry as dead, or the folder as empty.
    do {
      path_ = folder / fmt::format("{}-{}@{}", machine, random_id(), g_get_host_name());
      if (mkdir(folder.c_str(), 0700) == 0) {
        chmod(folder.c_str(), parent.st_mode & ~(S_IFMT | S_ISVTX));  // whoever may write beside it
      } else if (errno != EEXIST) {
        fail(database);
      }
      file_.emplace(open(path_.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0644));
      if (!*file_ && errno == ENOENT && !fs::is_symlink(folder)) continue;
      if (!*file_ || flock(file_->get(), LOCK_EX) != 0) fail(database);
      fchmod(file_->get(), 0644);
    } while (!exists());
    heart_ = std::jthread([this, beat](const std::stop_token& stop) {
      std::mutex mutex;
      std::unique_lock lock(mutex);
      while (!std::condition_variable_any().wait_for(lock, stop, beat, [&] { return stop.stop_requested(); }))
        futimens(file_->get(), nullptr);
    });
  }
  ~Entry() {
    heart_ = {};
    file_.reset();
    if (!stays) remove();
  }
  Entry(const Entry&) = delete;
  Entry& operator=(const Entry&) = delete;

  const fs::path& path() const { return path_; }
  bool exists() const { return stamp_of(path_).exists(); }

  bool stays = false;

 private:
  void remove() const {
    unlink(path_.c_str());
    rmdir(path_.parent_path().c_str());
  }
  [[noreturn]] void fail(const fs::path& database) const {
    const int error = errno;
    remove();
    throw InputError(fmt::format(
        "cannot write to the database {}: cannot make and lock a file in {}: {}. Check the path, the "
        "folder's permissions and free space, and that its file system has locks.",
        database.string(), path_.parent_path().string(), std::strerror(error)));
  }

  fs::path path_;
  std::optional<Descriptor> file_;
  std::jthread heart_;
};

Claim::Claim(const fs::path& database, std::chrono::milliseconds patience) {
  const std::string machine = machine_of(database);
  const Clock::duration beat = patience / 10;
  const auto deadline = Clock::now() + patience;
  std::minstd_rand random(std::random_device{}());
  for (Watch watch;;) {
    const std::vector<fs::path> others = entries_of_others(database);
    watch.look_at(others);
    // Each enters before it looks, so of two that come at once, at least one sees the other.
    if (others.empty()) {
      entry_ = std::make_unique<Entry>(database, machine, beat);
      if (entries_of_others(database).empty()) break;
      entry_.reset();
    } else if (watch.all_silent_for(patience)) {
      // As a machine of its own, so that all others stay out, and repeat the work if it fails.
      Entry taker(database, random_id(), beat);
      const auto is_expected = [&](const fs::path& entry) {
        return entry == taker.path() || std::ranges::count(others, entry) > 0;
      };
      if (std::ranges::all_of(entries_of_others(database), is_expected) &&
          std::ranges::all_of(others, [](const fs::path& entry) { return stamp_of(entry).exists(); })) {
        taker.stays = true;
        shut_out(others, database);
        taker.stays = false;
      }
    } else if (const auto living = watch.living(); living && Clock::now() > deadline) {
      throw InputError(fmt::format(
          "{} is being written from another machine, {}, and two at once would corrupt it. Wait "
          "for that one to end, or give each a --db of its own and join them with `convtune db merge`.",
          database.string(), host_of(*living)));
    }
    std::this_thread::sleep_for(beat * (1 + random() % 16) / 64);
  }
  remove_dead_entries_of(machine, writers_of(database));
}

Claim::~Claim() = default;

bool Claim::is_held() const { return entry_->exists(); }

bool Claim::is_only_one() const { return entries_in(entry_->path().parent_path()).size() == 1; }

bool is_claimed_elsewhere(const fs::path& database) { return !entries_of_others(database).empty(); }

}  // namespace convtune::sql
