#include "db/file/sqlite_files.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sqlite3.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "base/files.h"
#include "db/tables/schema.h"

namespace convtune::sql {
namespace fs = std::filesystem;
namespace {

// As a URI, so that no file name has a special meaning.
Connection connect(const fs::path& database, const std::string& name, int flags,
                   std::string_view parameters) {
  std::string uri = "file:";
  for (const unsigned char byte : database.string()) uri += fmt::format("%{:02x}", byte);
  Connection connection(fmt::format("{}?{}", uri, parameters), flags | SQLITE_OPEN_URI, name);
  // Only a Writer knows whether the log may be folded back.
  sqlite3_db_config(connection.handle(), SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, nullptr);
  return connection;
}

// Asking SQLite would make it create the log.
bool is_in_log_mode(const Connection& connection) {
  constexpr int read_version_offset = 19;
  char read_version = 0;
  sqlite3_file* const file = connection.file();
  return file->pMethods->xRead(file, &read_version, 1, read_version_offset) == SQLITE_OK && read_version == 2;
}

}  // namespace

fs::path locate(const fs::path& path) {
  if (path.empty()) throw InputError("the database's path is empty. Name a file.");
  std::error_code ignored;
  if (fs::exists(path, ignored) && !fs::is_regular_file(path, ignored)) refuse_foreign(path.string());
  if (fs::file_size(path, ignored) == 1) refuse_foreign(path.string());  // SQLite takes it for empty
  return follow_links(fs::absolute(path));
}

Connection connect_to_write(const fs::path& database, const std::string& name) {
  return connect(database, name, SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE, "");
}

std::optional<Connection> begin_locked_read(const fs::path& database, const std::string& name) {
  Connection connection = connect(database, name, SQLITE_OPEN_READONLY, "readonly_shm=1");
  if (is_in_log_mode(connection) && !stamp_of(index_of(database)).exists()) return std::nullopt;
  // If a kill left only the log's header, SQLite would try for ten seconds to do without writing the index.
  if (stamp_of(log_of(database)).size == log_header_bytes) return std::nullopt;
  return connection.try_begin_read() ? std::optional(std::move(connection)) : std::nullopt;
}

Connection begin_unlocked_read(const fs::path& database, const std::string& name) {
  const bool has_log = stamp_of(log_of(database)).size > log_header_bytes;
  Connection connection =
      connect(database, name, SQLITE_OPEN_READONLY, has_log ? "vfs=unix-none" : "immutable=1");
  connection.run_script("PRAGMA locking_mode = EXCLUSIVE; BEGIN");
  return connection;
}

bool has_journal_mode(const Connection& connection, std::string_view pragma, std::string_view mode) {
  Rows rows = connection.query(pragma);
  return rows.next() && rows.text() == mode;
}

bool has_sqlite_header(const fs::path& path) {
  std::error_code ignored;
  if (!fs::is_regular_file(path, ignored)) return false;
  try {
    const Connection connection = connect(locate(path), path, SQLITE_OPEN_READONLY, "immutable=1");
    return connection.integer("PRAGMA page_count") > 0;
  } catch (const Failure& failure) {
    return failure.code() == SQLITE_CORRUPT;
  } catch (const InputError&) {
    return false;
  }
}

bool belongs_beside_database(const fs::path& path) {
  const fs::path name = follow_links(path);
  const fs::path owner = name.string().substr(0, name.string().rfind('-'));
  const std::array parts{log_of(owner), index_of(owner), journal_of(owner)};
  return std::ranges::count(parts, name) > 0 && has_sqlite_header(owner);
}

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
