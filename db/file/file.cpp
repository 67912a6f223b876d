#include "db/file/file.h"

#include <sqlite3.h>

#include <utility>

#include "db/tables/schema.h"

namespace convtune::sql {
namespace {

class InMemory : public File {
 public:
  InMemory() : File("in memory") { migrate(connection_.emplace(":memory:", SQLITE_OPEN_READWRITE, name())); }
};

}  // namespace

// A writer takes its lock at once: SQLite cannot wait for one in the middle of a transaction.
void File::begin(Access access) { sql().execute(access == Access::write ? "BEGIN IMMEDIATE" : "BEGIN"); }

void File::commit() { sql().execute("COMMIT"); }

void File::end() noexcept {
  if (connection_) connection_->roll_back();
}

Transaction::Transaction(File& file, File::Access access)
    : file_(file), is_outermost_(!file.in_transaction_) {
  if (!is_outermost_) return;
  try {
    file.begin(access);
  } catch (...) {
    file.end();
    throw;
  }
  file.in_transaction_ = true;
}

void Transaction::commit() {
  if (is_outermost_) file_.commit();
  end();
}

void Transaction::end() noexcept {
  if (!std::exchange(is_outermost_, false)) return;
  file_.in_transaction_ = false;
  file_.end();
}

std::unique_ptr<File> open_in_memory() { return std::make_unique<InMemory>(); }

}  // namespace convtune::sql
