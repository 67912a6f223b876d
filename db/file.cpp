#include "db/file.h"

#include <fmt/core.h>
#include <sqlite3.h>

#include <chrono>

#include "base/file_set.h"

namespace convtune {
const FileSet& migration_files();
}

namespace convtune::sql {
namespace fs = std::filesystem;
namespace {

constexpr int application_id = 0x436e7654;  // "CnvT"

// Migration N takes a database from version N - 1 to version N; a blank one has version 0.
int current_version() { return static_cast<int>(migration_files().size()); }

[[noreturn]] void refuse_foreign(const std::string& name) {
  throw InputError(fmt::format(
      "{} is not a convtune database. Name a file that `convtune tune` made, or a new one.", name));
}

// Refuses, without writing, what this release must not touch.
int stored_version(const Connection& connection) {
  const Transaction snapshot(connection, Transaction::Kind::read);
  const auto id = connection.integer("PRAGMA application_id");
  const auto version = connection.integer("PRAGMA user_version").value_or(0);
  if (id == 0 && version == 0 && !connection.integer("SELECT 1 FROM sqlite_master")) return 0;
  if (id != application_id || version < 1) refuse_foreign(connection.name());
  if (version > current_version()) {
    throw InputError(
        fmt::format("{} is from a newer convtune: it has schema version {}, and this release knows up to {}. "
                    "Upgrade convtune, or name another file.",
                    connection.name(), version, current_version()));
  }
  return static_cast<int>(version);
}

void migrate(const Connection& connection) {
  Transaction transaction(connection, Transaction::Kind::write);
  // Read under the lock: another process may have got here first.
  for (int next = stored_version(connection) + 1; next <= current_version(); ++next) {
    connection.run_script(migration_files().at(fmt::format("db/migrations/{:03}.sql", next)));
    connection.run_script(
        fmt::format("PRAGMA application_id = {}; PRAGMA user_version = {}", application_id, next));
  }
  transaction.commit();
}

// As a URI, so that no file name has a special meaning.
Connection connect(const fs::path& path, int flags, std::string_view parameters = "") {
  if (path.empty()) throw InputError("the database's path is empty. Name a file.");
  std::error_code ignored;
  if (fs::exists(path, ignored) && !fs::is_regular_file(path, ignored)) refuse_foreign(path.string());
  if (fs::file_size(path, ignored) == 1) refuse_foreign(path.string());  // SQLite takes it for empty
  std::string uri = "file:";
  for (const unsigned char byte : fs::absolute(path).string()) uri += fmt::format("%{:02x}", byte);
  return {fmt::format("{}?{}", uri, parameters), flags | SQLITE_OPEN_URI, path.string()};
}

// A file that was left in log mode needs an index file beside it, which a read-only folder cannot take.
// No writer is at work, or the index would exist: so read without locks, and index the log in memory.
Connection connect_without_index(const fs::path& path) {
  std::error_code ignored;
  const bool has_log = fs::exists(fs::canonical(path, ignored) += "-wal", ignored);
  Connection connection = connect(path, SQLITE_OPEN_READONLY, has_log ? "vfs=unix-none" : "immutable=1");
  connection.execute("PRAGMA locking_mode = EXCLUSIVE");
  return connection;
}

// On a full disk the index cannot reach its least size, for a writer no more than for us.
bool has_stunted_index(const fs::path& path) {
  constexpr std::uintmax_t least_index_bytes = 32768;
  std::error_code ignored;
  return fs::file_size(fs::canonical(path, ignored) += "-shm", ignored) < least_index_bytes;
}

Connection at_current_version(Connection connection) {
  if (stored_version(connection) == current_version()) return connection;
  Connection copy(":memory:", SQLITE_OPEN_READWRITE, connection.name());
  copy.copy_from(connection);
  migrate(copy);
  return copy;
}

bool has_journal_mode(const Connection& connection, std::string_view pragma, std::string_view mode) {
  Rows rows = connection.query(pragma);
  return rows.next() && rows.text() == mode;
}

void start_log(const Connection& connection) {
  // The switch needs the file to itself, and while it waits for one reader SQLite shuts out all new ones. So
  // it waits briefly, and often. That also parts two processes that switch at once.
  constexpr int wait_ms = 20;
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::milliseconds(busy_timeout_ms);
  sqlite3_busy_timeout(connection.handle(), wait_ms);
  while (true) {
    try {
      if (has_journal_mode(connection, "PRAGMA journal_mode", "wal")) break;
      // The switch rewrites one page. With no journal on disk for that, a kill leaves none to roll back,
      // which a read-only reader could not do.
      connection.execute("PRAGMA journal_mode = MEMORY");
      if (has_journal_mode(connection, "PRAGMA journal_mode = WAL", "wal")) break;
      throw InputError(fmt::format("cannot keep a write-ahead log beside {}. Put it on a local file system.",
                                   connection.name()));
    } catch (const Failure& failure) {
      if (failure.code() != SQLITE_BUSY || std::chrono::steady_clock::now() > deadline) throw;
      sqlite3_sleep(2 * wait_ms);
    }
  }
  sqlite3_busy_timeout(connection.handle(), busy_timeout_ms);
  // A commit then survives the death of the process without waiting for the disk.
  connection.execute("PRAGMA synchronous = NORMAL");
}

}  // namespace

Connection open_reader(const fs::path& path) {
  std::error_code error;
  if (!path.empty() && !fs::exists(path, error) && !error) {
    throw InputError(fmt::format(
        "the database {} does not exist. Check the path, or make it with `convtune tune`.", path.string()));
  }
  try {
    return at_current_version(connect(path, SQLITE_OPEN_READONLY));
  } catch (const Failure& failure) {
    const bool no_room = failure.code() == SQLITE_IOERR && has_stunted_index(path);
    if (failure.code() != SQLITE_READONLY && failure.code() != SQLITE_CANTOPEN && !no_room) throw;
    if (fs::exists(fs::canonical(path, error) += "-journal", error))
      throw;  // half a write by another program
    return at_current_version(connect_without_index(path));
  }
}

Connection open_writer(const fs::path& path) {
  Connection connection = connect(path, SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE);
  const int version = stored_version(connection);
  if (sqlite3_db_readonly(connection.handle(), "main") == 1) {
    throw InputError(
        fmt::format("cannot write to the database {}: it is read-only. Change its permissions, or "
                    "work on a copy.",
                    path.string()));
  }
  start_log(connection);
  if (version < current_version()) migrate(connection);
  return connection;
}

Connection open_in_memory() {
  Connection connection(":memory:", SQLITE_OPEN_READWRITE, "in memory");
  migrate(connection);
  return connection;
}

bool has_sqlite_header(const fs::path& path) {
  try {
    return connect(path, SQLITE_OPEN_READONLY, "immutable=1").integer("PRAGMA page_count") > 0;
  } catch (const Failure& failure) {
    return failure.code() == SQLITE_CORRUPT;
  } catch (const InputError&) {
    return false;
  }
}

void fold_log(const Connection& writer) noexcept {
  // Either step may fail while others read or the disk is full. The log then still holds every commit.
  sqlite3_busy_timeout(writer.handle(), 200);
  sqlite3_exec(writer.handle(), "PRAGMA wal_checkpoint(TRUNCATE)", nullptr, nullptr, nullptr);
  sqlite3_exec(writer.handle(), "PRAGMA journal_mode = MEMORY", nullptr, nullptr, nullptr);
}

}  // namespace convtune::sql
