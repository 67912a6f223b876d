#include "db/sqlite/connection.h"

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

void Release::operator()(sqlite3* handle) const { sqlite3_close_v2(handle); }
void Release::operator()(sqlite3_stmt* handle) const { sqlite3_finalize(handle); }

void Rows::prepare(const Connection& connection, std::string_view text) {
  connection_ = &connection;
  auto cached = connection.statements_.find(text);
  if (cached == connection.statements_.end()) {
    sqlite3_stmt* handle = nullptr;
    connection.check(sqlite3_prepare_v2(connection.handle(), text.data(), static_cast<int>(text.size()),
                                        &handle, nullptr));
    cached = connection.statements_.emplace(text, handle);
  }
  statement_ = connection.statements_.extract(cached);
}

Rows::~Rows() {
  sqlite3_reset(statement_.mapped().get());
  sqlite3_clear_bindings(statement_.mapped().get());
  connection_->statements_.insert(std::move(statement_));
}

void Rows::bind_integer(std::int64_t value) {
  connection_->check(sqlite3_bind_int64(statement_.mapped().get(), ++parameter_, value));
}

void Rows::bind(std::optional<double> value) {
  ++parameter_;  // an unbound parameter is NULL
  if (value) connection_->check(sqlite3_bind_double(statement_.mapped().get(), parameter_, *value));
}

void Rows::bind(std::string_view value) {
  connection_->check(sqlite3_bind_text64(statement_.mapped().get(), ++parameter_,
                                         value.empty() ? "" : value.data(), value.size(), SQLITE_TRANSIENT,
                                         SQLITE_UTF8));
}

void Rows::bind(Blob value) {
  connection_->check(sqlite3_bind_blob64(statement_.mapped().get(), ++parameter_, value.bytes.data(),
                                         value.bytes.size(), SQLITE_TRANSIENT));
}

bool Rows::next() {
  column_ = 0;
  const int result = sqlite3_step(statement_.mapped().get());
  if (result != SQLITE_ROW && result != SQLITE_DONE) connection_->check(result);
  return result == SQLITE_ROW;
}

std::int64_t Rows::integer() { return sqlite3_column_int64(statement_.mapped().get(), column_++); }

std::optional<double> Rows::real() {
  const int column = column_++;
  if (sqlite3_column_type(statement_.mapped().get(), column) == SQLITE_NULL) return std::nullopt;
  return sqlite3_column_double(statement_.mapped().get(), column);
}

std::string Rows::text() {
  const int column = column_++;
  const auto* bytes = static_cast<const char*>(sqlite3_column_blob(statement_.mapped().get(), column));
  if (bytes == nullptr) return {};
  return {bytes, static_cast<std::size_t>(sqlite3_column_bytes(statement_.mapped().get(), column))};
}

Connection::Connection(const std::string& location, int flags, std::string name) : name_(std::move(name)) {
  keep_locks_apart();
  sqlite3* opened = nullptr;
  const int result = sqlite3_open_v2(location.c_str(), &opened, flags, nullptr);
  handle_.reset(opened);
  check(result);
  check(sqlite3_busy_timeout(opened, busy_timeout_ms));
}

void Connection::run_script(const std::string& script) const {
  check(sqlite3_exec(handle(), script.c_str(), nullptr, nullptr, nullptr));
}

bool Connection::try_begin_read() const {
  const int result = sqlite3_exec(handle(), "BEGIN; PRAGMA user_version", nullptr, nullptr, nullptr);
  if (result == SQLITE_READONLY || result == SQLITE_CANTOPEN || result == SQLITE_PROTOCOL) return false;
  check(result);
  return true;
}

void Connection::flush() const { check(sqlite3_db_cacheflush(handle())); }

void Connection::roll_back() const noexcept {
  if (sqlite3_get_autocommit(handle()) == 0) sqlite3_exec(handle(), "ROLLBACK", nullptr, nullptr, nullptr);
}

void Connection::copy_from(const Connection& source) const {
  sqlite3_backup* backup = sqlite3_backup_init(handle(), "main", source.handle(), "main");
  if (backup == nullptr) check(sqlite3_errcode(handle()));
  const int result = sqlite3_backup_step(backup, -1);
  check(sqlite3_backup_finish(backup));
  if (result != SQLITE_DONE) check(result);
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

int Connection::changes() const { return sqlite3_changes(handle()); }

void Connection::check(int result) const {
  if (result == SQLITE_OK) return;
  // Some calls return an extended code, and leave no message with the connection.
  result &= 0xff;
  const char* cause = sqlite3_errcode(handle()) == result ? sqlite3_errmsg(handle()) : sqlite3_errstr(result);
  throw Failure(fmt::format("cannot use the database {}: {}. {}.", name_, cause, remedy(result)), result);
}

}  // namespace convtune::sql
