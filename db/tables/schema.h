#pragma once

#include <string>

#include "db/sqlite/connection.h"

// A database's identity and schema version. The caller holds the transaction. Private to db/.
namespace convtune::sql {

[[noreturn]] void refuse_foreign(const std::string& name);

// False if it is blank or older. Throws InputError if it is newer, or another program's.
bool has_current_schema(const Connection& connection);

void migrate(const Connection& connection);

}  // namespace convtune::sql
