#pragma once

#include <filesystem>

#include "db/sqlite.h"

// The database as a file: its identity, schema version and journal. Private to db/.
//
// While a writer has it open it keeps a write-ahead log, so that commits are cheap and readers never wait.
// The last writer to leave folds the log back: at rest it is one plain file, which can be copied, or read
// from a read-only folder or a network file system.
namespace convtune::sql {

// A file of an older schema version is read through a migrated copy in memory.
Connection open_reader(const std::filesystem::path& path);
Connection open_writer(const std::filesystem::path& path);
Connection open_in_memory();

bool has_sqlite_header(const std::filesystem::path& path);

// Call before a writer closes. If others still have the file open, the log stays.
void fold_log(const Connection& writer) noexcept;

}  // namespace convtune::sql
