#pragma once

#include <concepts>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "base/error.h"

struct sqlite3;
struct sqlite3_file;
struct sqlite3_stmt;

// SQLite's C interface with ownership and exceptions. Private to db/.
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

struct Release {
  void operator()(sqlite3* handle) const;
  void operator()(sqlite3_stmt* handle) const;
};
// Prepared statements by their text. One that is in use is out of the map.
using StatementCache = std::multimap<std::string, std::unique_ptr<sqlite3_stmt, Release>, std::less<>>;

class Connection;

// A running statement. Parameters are bound, and columns are read, from left to right.
class Rows {
 public:
  template <class... Values>
  Rows(const Connection& connection, std::string_view text, const Values&... values) {
    prepare(connection, text);
    (bind(values), ...);
  }
  ~Rows();
  Rows(const Rows&) = delete;
  Rows& operator=(const Rows&) = delete;

  bool next();
  std::int64_t integer();
  std::optional<double> real();
  std::string text();  // or a blob's bytes; empty for NULL

 private:
  void prepare(const Connection& connection, std::string_view text);
  void bind(std::integral auto value) { bind_integer(value); }
  void bind_integer(std::int64_t value);
  void bind(std::optional<double> value);
  void bind(std::string_view value);
  void bind(Blob value);

  const Connection* connection_ = nullptr;
  StatementCache::node_type statement_;
  int parameter_ = 0;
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
    return changes();
  }
  // The first column of the first row.
  template <class... Values>
  std::optional<std::int64_t> integer(std::string_view text, const Values&... values) const {
    Rows rows = query(text, values...);
    return rows.next() ? std::optional(rows.integer()) : std::nullopt;
  }
  void run_script(const std::string& script) const;
  // Takes the lock at once. False if a read-only connection cannot, because something must be written first.
  bool try_begin_read() const;
  void flush() const;  // writes the open transaction's pages to the log
  void roll_back() const noexcept;
  void copy_from(const Connection& source) const;
  std::string serialize() const;  // the bytes of its file

  sqlite3* handle() const { return handle_.get(); }
  sqlite3_file* file() const;
  const std::string& name() const { return name_; }

 private:
  friend class Rows;
  int changes() const;
  void check(int result) const;

  std::string name_;
  std::unique_ptr<sqlite3, Release> handle_;
  mutable StatementCache statements_;
};

}  // namespace convtune::sql
