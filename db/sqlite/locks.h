#pragma once

namespace convtune::sql {

// SQLite takes POSIX locks, which belong to the process: closing any descriptor of a file drops them all. So
// a program that copies the database, or opens it with an SQLite of its own, would lose ours, and we its.
// This makes our statically linked SQLite take locks that belong to one open file, and that conflict with
// POSIX locks as another process's would. Call it before opening a connection. Throws InputError if the
// kernel has no such locks. Private to db/.
void keep_locks_apart();

}  // namespace convtune::sql
