#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "db/sqlite/connection.h"

// The files that make up a database, and the ways to open them. Private to db/.
namespace convtune::sql {

// Absolute and with its links followed, so that the other files lie beside it. Throws InputError if no
// database can be there.
std::filesystem::path locate(const std::filesystem::path& path);

constexpr std::size_t log_header_bytes = 32;

inline std::filesystem::path log_of(std::filesystem::path database) { return database += "-wal"; }
inline std::filesystem::path index_of(std::filesystem::path database) { return database += "-shm"; }
inline std::filesystem::path journal_of(std::filesystem::path database) { return database += "-journal"; }

// `name` is what messages call the database.
Connection connect_to_write(const std::filesystem::path& database, const std::string& name);

// These two change no file.
// Begins a read that this machine's writers respect. Nothing if that needs a write first: of an index that is
// missing, or to undo half a transaction.
std::optional<Connection> begin_locked_read(const std::filesystem::path& database, const std::string& name);
// Begins a read with the log indexed in memory. It is right only if no writer changes the files meanwhile.
Connection begin_unlocked_read(const std::filesystem::path& database, const std::string& name);

bool has_journal_mode(const Connection& connection, std::string_view pragma, std::string_view mode);

bool has_sqlite_header(const std::filesystem::path& path);
// Whether it has the name of a database's log, index or the like. It need not exist.
bool belongs_beside_database(const std::filesystem::path& path);

// What changes when a file is written or replaced. All zero if there is no file.
struct Stamp {
  std::uint64_t inode = 0;
  std::uint64_t size = 0;
  std::int64_t modified_ns = 0;

  bool exists() const { return *this != Stamp{}; }
  bool operator==(const Stamp&) const = default;
};

// Asks the server of a network file system, not this machine's cache. For a folder, that also refreshes what
// this machine believes to be in it.
Stamp stamp_of(const std::filesystem::path& path);

}  // namespace convtune::sql
