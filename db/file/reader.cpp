// A reader changes no file and holds no lock between its transactions. Where no lock can protect a read, it
// checks afterwards that the files did not change. A long read then goes through a private copy, as does any
// read of an older schema.
#include <fmt/core.h>
#include <sqlite3.h>
#include <unistd.h>

#include <chrono>
#include <fstream>

#include "db/file/claim.h"
#include "db/file/file.h"
#include "db/file/sqlite_files.h"
#include "db/tables/schema.h"

namespace convtune::sql {
namespace fs = std::filesystem;
namespace {

struct State {
  fs::path database;
  Stamp file;
  Stamp log;
  std::string log_header;  // changes whenever the log starts over
  pid_t process = 0;       // a connection must not cross a fork

  bool operator==(const State&) const = default;
};

State state_of(const fs::path& database) {
  stamp_of(database.parent_path());
  std::string log_header(log_header_bytes, 0);
  std::ifstream(log_of(database)).read(log_header.data(), std::ssize(log_header));
  return {database, stamp_of(database), stamp_of(log_of(database)), log_header, getpid()};
}

Connection migrated_copy(const Connection& source) {
  const auto copy_to = [&](const char* location) {
    Connection copy(location, SQLITE_OPEN_READWRITE, source.name());
    copy.run_script("PRAGMA cache_size = -32768");  // KiB
    copy.copy_from(source);
    migrate(copy);
    return copy;
  };
  try {
    return copy_to("");  // a temporary file takes what the cache does not hold
  } catch (const Failure& failure) {
    if (failure.code() != SQLITE_FULL && failure.code() != SQLITE_IOERR && failure.code() != SQLITE_CANTOPEN)
      throw;
    return copy_to(":memory:");
  }
}

class Reader : public File {
 public:
  explicit Reader(const fs::path& path) : File(path), path_(fs::absolute(path)) {
    const Transaction refuses_what_it_cannot_read(*this, Access::lookup);
  }

  bool was_disturbed() const override {
    if (source_ == Source::copy) return false;
    if (source_ == Source::unlocked) {
      // What is appended to the log is not read, and does no harm.
      const State now = state_of(state_.database);
      return now.file != state_.file || now.log_header != state_.log_header;
    }
    const Stamp file = stamp_of(state_.database);
    if (file == state_.file || file.inode != state_.file.inode) return false;
    return source_ == Source::at_rest || is_claimed_elsewhere(state_.database);
  }

 private:
  enum class Source { at_rest, with_log, unlocked, copy };

  void begin(Access access) override {
    access_ = access;
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::milliseconds(busy_timeout_ms);
    while (!try_to_resume() && !try_to_open()) {
      if (std::chrono::steady_clock::now() > deadline) {
        throw InputError(
            fmt::format("cannot read the database {}: it changes faster than it can be copied. Wait for its "
                        "writer to end.",
                        name()));
      }
      sqlite3_sleep(10);
    }
  }

  void end() noexcept override {
    File::end();
    // In log mode an open connection is a lock, which would keep the writer from folding the log back.
    if (source_ == Source::with_log) connection_.reset();
  }

  bool try_to_resume() {
    if (source_ == Source::unlocked && access_ != Access::lookup) connection_.reset();
    if (!connection_) return false;
    const auto is_current = [&] {
      const State now = state_of(locate(path_));
      return now == state_ || !now.file.exists();  // a file that is deleted while open serves on
    };
    // The second look is under the lock.
    if (is_current() && sql().try_begin_read() && (source_ == Source::copy || is_current())) return true;
    connection_.reset();
    return false;
  }

  bool try_to_open() {
    state_ = state_of(locate(path_));
    if (std::error_code error; !fs::exists(path_, error) && !error) {
      throw InputError(fmt::format(
          "the database {} does not exist. Check the path, or make it with `convtune tune`.", name()));
    }
    source_ = Source::unlocked;
    try {
      if (!is_claimed_elsewhere(state_.database)) connection_ = begin_locked_read(state_.database, name());
      if (connection_ ? adopt_locked() : adopt_unlocked()) return true;
    } catch (const InputError&) {
      connection_.reset();
      if (!was_disturbed()) throw;
    }
    connection_.reset();
    return false;
  }

  bool adopt_locked() {
    source_ = has_journal_mode(sql(), "PRAGMA journal_mode", "wal") ? Source::with_log : Source::at_rest;
    // A writer may have come or gone before the lock was taken.
    const Stamp file = stamp_of(state_.database);
    if (source_ == Source::at_rest ? file != state_.file : file.inode != state_.file.inode) return false;
    return !is_claimed_elsewhere(state_.database) && (has_current_schema(sql()) || adopt_copy());
  }

  bool adopt_unlocked() {
    const bool is_current =
        has_current_schema(connection_.emplace(begin_unlocked_read(state_.database, name())));
    if (stamp_of(journal_of(state_.database)).size > 0) {
      throw InputError(
          fmt::format("cannot read the database {}: another program left half a write in it. A command that "
                      "writes, such as `convtune tune`, undoes that.",
                      name()));
    }
    return (is_current && access_ == Access::lookup) || adopt_copy();
  }

  bool adopt_copy() {
    Connection copy = migrated_copy(sql());
    if (was_disturbed()) return false;
    connection_.reset();
    connection_.emplace(std::move(copy));
    source_ = Source::copy;
    return true;
  }

  fs::path path_;
  Access access_ = Access::lookup;
  State state_;  // from before the connection was opened
  Source source_ = Source::unlocked;
};

}  // namespace

std::unique_ptr<File> open_reader(const fs::path& path) {
  locate(path);  // refuses by the name that was given
  return std::make_unique<Reader>(path);
}

}  // namespace convtune::sql
