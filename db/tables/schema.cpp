#include "db/tables/schema.h"

#include <fmt/core.h>

#include "base/file_set.h"
#include "db/tables/trial_rows.h"

namespace convtune {
const FileSet& migration_files();
}

namespace convtune::sql {
namespace {

constexpr int application_id = 0x436e7654;  // "CnvT"

// Migration N takes a database from version N - 1 to version N; a blank one has version 0.
int current_version() { return static_cast<int>(migration_files().size()); }

int stored_version(const Connection& connection) {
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

// Whether the winners that the views show respect every retirement that this release knows.
bool has_current_winners(const Connection& connection) {
  return connection.integer("SELECT verification FROM ranked_under") >= current_verification();
}

void store_all_winners(const Connection& connection) {
  std::vector<KeyId> ids;
  for (Rows row = connection.query("SELECT id FROM tuning_keys"); row.next();) ids.push_back(row.integer());
  for (const KeyId id : ids) {
    try {
      store_winner(connection, id);
    } catch (const Failure&) {
      throw;
    } catch (const InputError&) {
      // One damaged trial must not close the whole file. Whoever reads its layer is told.
      connection.execute("UPDATE tuning_keys SET winner_id = NULL WHERE id = ?", id);
    }
  }
  connection.execute("UPDATE ranked_under SET verification = ?", current_verification());
}

}  // namespace

void refuse_foreign(const std::string& name) {
  throw InputError(fmt::format(
      "{} is not a convtune database. Name a file that `convtune tune` made, or a new one.", name));
}

bool has_current_schema(const Connection& connection) {
  return stored_version(connection) == current_version() && has_current_winners(connection);
}

void migrate(const Connection& connection) {
  for (int next = stored_version(connection) + 1; next <= current_version(); ++next) {
    connection.run_script(migration_files().at(fmt::format("db/migrations/{:03}.sql", next)));
    connection.run_script(
        fmt::format("PRAGMA application_id = {}; PRAGMA user_version = {}", application_id, next));
  }
  if (!has_current_winners(connection)) store_all_winners(connection);
}

}  // namespace convtune::sql
