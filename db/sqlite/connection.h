#pragma once

#include <SQLiteCpp/Database.h>

#include <concepts>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "base/error.h"

struct sqlite3_file;

// SQLiteCpp, with statements that are prepared once, and errors that name the database and the remedy.
// Private to db/.
namespace convtune::sql {

// Long enough for another process to finish a large merge.
constexpr int busy_timeout_ms = 300'000;

class Failure : public InputError {
 public:
  Failure(const std::string& message, int code) : InputError(message), code_(code) {}
  int code() const { return code_; }  // the primary result code, such as SQLITE_BUSY

 private:
  int code_;
};

struct Blob {
  std::string_view bytes;
};

// Prepared statements by their text. One that is in use is out of the map.
using StatementCache = std::multimap<std::string, SQLite::Statement, std::less<>>;

class Connection;

// A running statement. Parameters are bound, and columns are read, from left to right.
class Rows {
 public:
  template <class... Values>
  Rows(const Connection& connection, std::string_view text, const Values&... values);
  ~Rows();
  Rows(const Rows&) = delete;
  Rows& operator=(const Rows&) = delete;

  bool next();
  std::int64_t integer() { return take_column().getInt64(); }
  std::optional<double> real();
  std::string text() { return take_column().getString(); }  // or a blob's bytes; empty for NULL

 private:
  SQLite::Statement& statement() const { return prepared_.mapped(); }
  SQLite::Column take_column() { return statement().getColumn(column_++); }

  void bind(int at, std::integral auto value) { statement().bind(at, static_cast<std::int64_t>(value)); }
  void bind(int at, std::optional<double> value) {
    value ? statement().bind(at, *value) : statement().bind(at);
  }
  void bind(int at, std::string_view value) { statement().bind(at, std::string(value)); }
  void bind(int at, Blob value) {
    statement().bind(at, value.bytes.data(), static_cast<int>(value.bytes.size()));
  }

  const Connection& connection_;
  StatementCache::node_type prepared_;
  int column_ = 0;
};

class Connection {
 public:
  // `name` is what messages call the database.
  Connection(const std::string& location, int flags, std::string name);

  template <class... Values>
  Rows query(std::string_view text, const Values&... values) const {
    return Rows(*this, text, values...);
  }
  // Returns how many rows it changed.
  template <class... Values>
  int execute(std::string_view text, const Values&... values) const {
    for (Rows rows = query(text, values...); rows.next();) {
    }
    return open_->database.getChanges();
  }
  // The first column of the first row.
  template <class... Values>
  std::optional<std::int64_t> integer(std::string_view text, const Values&... values) const {
    Rows rows = query(text, values...);
    return rows.next() ? std::optional(rows.integer()) : std::nullopt;
  }
  void run_script(const std::string& script) const { check(open_->database.tryExec(script)); }
  // Takes the lock at once. False if a read-only connection cannot, because something must be written first.
  bool try_begin_read() const;
  void flush() const;  // writes the open transaction's pages to the log
  void roll_back() const noexcept;
  void copy_from(const Connection& source) const;
  std::string serialize() const;  // the bytes of its file

  sqlite3* handle() const { return open_->database.getHandle(); }
  sqlite3_file* file() const;
  const std::string& name() const { return name_; }

 private:
  friend class Rows;
  // Together, so that the statements always end before their database.
  struct Open {
    SQLite::Database database;
    StatementCache statements;
  };

  template <class Call>
  auto checked(Call call) const {
    try {
      return call();
    } catch (const SQLite::Exception& error) {
      fail(error.getErrorCode(), error.what());
    }
  }
  void check(int result) const;
  [[noreturn]] void fail(int result, const char* cause) const;
  StatementCache::node_type take_prepared(std::string_view text) const;

  std::string name_;
  std::unique_ptr<Open> open_;
};

template <class... Values>
Rows::Rows(const Connection& connection, std::string_view text, const Values&... values)
    : connection_(connection), prepared_(connection.take_prepared(text)) {
  connection.checked([&] {
    [[maybe_unused]] int at = 0;
    (bind(++at, values), ...);
  });
}

}  // namespace convtune::sql
