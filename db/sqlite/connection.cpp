#include "db/sqlite/connection.h"

#include <SQLiteCpp/Backup.h>
#include <fmt/core.h>
#include <sqlite3.h>

#include <utility>

#include "db/sqlite/locks.h"

namespace convtune::sql {
namespace {

std::string_view remedy(int code) {
  switch (code) {
    case SQLITE_NOTADB: return "Name a file that `convtune tune` made, or a new one";
    case SQLITE_BUSY: return "Wait for the program that holds it to finish";
    case SQLITE_FULL: return "Free some space and run the command again; what was stored is kept";
    case SQLITE_IOERR: return "Check the disk, its free space and your quota; what was stored is kept";
    case SQLITE_CANTOPEN:
    case SQLITE_PERM:
    case SQLITE_READONLY:
      return "Check the path, and the permissions of the file, its folder and any -wal or -shm file beside "
             "it";
    default: return "Run `convtune db check` on it; if it is damaged, restore a copy or tune into a new file";
  }
}

}  // namespace

Rows::~Rows() {
  statement().tryReset();
  connection_.open_->statements.insert(std::move(prepared_));
}

bool Rows::next() {
  column_ = 0;
  return connection_.checked([&] { return statement().executeStep(); });
}

std::optional<double> Rows::real() {
  const SQLite::Column column = take_column();
  return column.isNull() ? std::nullopt : std::optional(column.getDouble());
}

Connection::Connection(const std::string& location, int flags, std::string name) : name_(std::move(name)) {
  keep_locks_apart();
  checked([&] { open_ = std::make_unique<Open>(Open{{location, flags, busy_timeout_ms}}); });
}

StatementCache::node_type Connection::take_prepared(std::string_view text) const {
  StatementCache& cache = open_->statements;
  if (const auto cached = cache.find(text); cached != cache.end()) return cache.extract(cached);
  return checked([&] {
    return cache.extract(cache.emplace(text, SQLite::Statement(open_->database, std::string(text))));
  });
}

bool Connection::try_begin_read() const {
  const int result = open_->database.tryExec("BEGIN; PRAGMA user_version");
  if (result == SQLITE_READONLY || result == SQLITE_CANTOPEN || result == SQLITE_PROTOCOL) return false;
  check(result);
  return true;
}

void Connection::flush() const { check(sqlite3_db_cacheflush(handle())); }

void Connection::roll_back() const noexcept {
  if (sqlite3_get_autocommit(handle()) == 0) open_->database.tryExec("ROLLBACK");
}

void Connection::copy_from(const Connection& source) const {
  check(checked([&] { return SQLite::Backup(open_->database, source.open_->database).executeStep(); }));
}

std::string Connection::serialize() const {
  sqlite3_int64 size = 0;
  const std::unique_ptr<unsigned char, decltype(&sqlite3_free)> bytes(
      sqlite3_serialize(handle(), "main", &size, 0), sqlite3_free);
  if (bytes == nullptr) throw std::bad_alloc();
  return {bytes.get(), bytes.get() + size};
}

sqlite3_file* Connection::file() const {
  sqlite3_file* file = nullptr;
  check(sqlite3_file_control(handle(), "main", SQLITE_FCNTL_FILE_POINTER, static_cast<void*>(&file)));
  return file;
}

void Connection::check(int result) const {
  if (result == SQLITE_OK || result == SQLITE_DONE) return;
  // Some calls leave no message with the connection.
  fail(result, sqlite3_errcode(handle()) == result ? sqlite3_errmsg(handle()) : sqlite3_errstr(result));
}

void Connection::fail(int result, const char* cause) const {
  const int code = result & 0xff;  // of an extended one
  throw Failure(fmt::format("cannot use the database {}: {}. {}.", name_, cause, remedy(code)), code);
}

}  // namespace convtune::sql
