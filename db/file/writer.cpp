#include <fmt/core.h>
#include <sqlite3.h>
#include <sys/resource.h>

#include <algorithm>
#include <chrono>

#include "db/file/claim.h"
#include "db/file/file.h"
#include "db/file/sqlite_files.h"
#include "db/tables/schema.h"

namespace convtune::sql {
namespace fs = std::filesystem;
namespace {

// Even a read through a writable connection repairs what a kill left, so this comes before one.
void refuse_untouched(const fs::path& database, const std::string& name) {
  if (!stamp_of(database).exists()) return;
  if (const std::optional<Connection> locked = begin_locked_read(database, name)) {
    has_current_schema(*locked);
    return;
  }
  try {
    has_current_schema(begin_unlocked_read(database, name));
  } catch (const Failure&) {
    // It may have met another writer. If the file is at fault, the real connection fails too.
  }
}

void start_log(const Connection& connection) {
  // The switch needs the file to itself, and while it waits for one reader SQLite shuts out all new ones. So
  // it waits briefly, and often. That also parts two processes that switch at once.
  constexpr int wait_ms = 20;
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::milliseconds(busy_timeout_ms);
  sqlite3_busy_timeout(connection.handle(), wait_ms);
  while (true) {
    try {
      if (has_journal_mode(connection, "PRAGMA journal_mode", "wal")) break;
      // The switch rewrites one page. With no journal on disk for that, a kill leaves none to roll back,
      // which a read-only reader could not do.
      connection.execute("PRAGMA journal_mode = MEMORY");
      if (has_journal_mode(connection, "PRAGMA journal_mode = WAL", "wal")) break;
      throw InputError(fmt::format("cannot keep a write-ahead log beside {}. Put it on a local file system.",
                                   connection.name()));
    } catch (const Failure& failure) {
      if (failure.code() != SQLITE_BUSY || std::chrono::steady_clock::now() > deadline) throw;
      sqlite3_sleep(2 * wait_ms);
    }
  }
  sqlite3_busy_timeout(connection.handle(), busy_timeout_ms);
  // A commit then survives the death of the process without waiting for the disk.
  connection.execute("PRAGMA synchronous = NORMAL");
}

// Appends zeros until the file has `size` bytes, but none before `first`. SQLite takes the size of a database
// from its header, and ignores the rest.
bool extend(sqlite3_file* file, sqlite3_int64 first, sqlite3_int64 size) {
  const sqlite3_io_methods& io = *file->pMethods;
  sqlite3_int64 former = 0;
  if (io.xFileSize(file, &former) != SQLITE_OK) return false;
  former = std::max(former, first);
  if (former >= size) return true;
  const std::string zeros(1 << 16, 0);
  bool fits = true;
  for (sqlite3_int64 at = former; fits && at < size; at += std::ssize(zeros))
    fits =
        io.xWrite(file, zeros.data(), std::min<sqlite3_int64>(std::ssize(zeros), size - at), at) == SQLITE_OK;
  // A network file system finds out only now.
  if (fits && io.xSync(file, SQLITE_SYNC_NORMAL | SQLITE_SYNC_DATAONLY) == SQLITE_OK) return true;
  io.xTruncate(file, former);
  return false;
}

class Writer : public File {
 public:
  explicit Writer(const fs::path& path) : File(path), database_(locate(path)), claim_(database_) {
    refuse_untouched(database_, name());
    connection_.emplace(connect_to_write(database_, name()));
    if (sqlite3_db_readonly(sql().handle(), "main") == 1) {
      throw InputError(fmt::format(
          "cannot write to the database {}: it is read-only. Change its permissions, or work on a copy.",
          name()));
    }
    start_log(sql());
    try {
      bring_up_to_date();
    } catch (const Failure&) {
      fold_log();
      throw;
    }
  }
  ~Writer() override {
    fold_log();
    connection_.reset();  // while the claim lasts
  }
  Writer(const Writer&) = delete;
  Writer& operator=(const Writer&) = delete;

 private:
  void bring_up_to_date() {
    if (const Transaction snapshot(*this, Access::read); has_current_schema(sql())) return;
    Transaction transaction(*this, Access::write);
    migrate(sql());
    transaction.commit();
  }

  void begin(Access access) override {
    if (access == Access::write) check_claim();
    File::begin(access);
    if (access == Access::write) committed_bytes_ = database_bytes();
  }

  // Folding the log overwrites pages before it adds any, so running out of room then would tear the file.
  // Hence nothing is committed that the file has no room for.
  void commit() override {
    sql().flush();  // if the log has no room, the file need not grow
    const sqlite3_int64 bytes = database_bytes();
    // Pages that are committed already may be arriving from another writer's checkpoint.
    if (exceeds_size_limit(bytes) || !extend(sql().file(), committed_bytes_, bytes)) {
      throw Failure(
          fmt::format("cannot use the database {}: there is no room for its {} bytes. Check the disk, "
                      "its free space and your quota; what was stored is kept.",
                      name(), bytes),
          SQLITE_FULL);
    }
    File::commit();
    check_claim();
  }

  // The limit also forbids overwriting what lies beyond it.
  static bool exceeds_size_limit(sqlite3_int64 bytes) {
    rlimit limit{};
    return getrlimit(RLIMIT_FSIZE, &limit) == 0 && static_cast<rlim_t>(bytes) > limit.rlim_cur;
  }

  sqlite3_int64 database_bytes() const {
    return sql().integer("PRAGMA page_count").value_or(0) * sql().integer("PRAGMA page_size").value_or(0);
  }

  void check_claim() const {
    if (claim_.is_held()) return;
    throw InputError(
        fmt::format("another machine took over the database {} while this command was suspended or cut off. "
                    "What was stored before is kept; run the command again.",
                    name()));
  }

  // If others still have the file open, the log stays.
  void fold_log() noexcept {
    if (!claim_.is_held()) return;
    constexpr int wait_ms = 200, pause_ms = 5;
    sqlite3* const handle = connection_->handle();
    sqlite3_busy_timeout(handle, wait_ms);
    if (sqlite3_exec(handle, "PRAGMA wal_checkpoint(TRUNCATE)", nullptr, nullptr, nullptr) != SQLITE_OK)
      return;
    // The switch does not wait by itself, though a reader is soon gone.
    for (int waited_ms = 0; waited_ms < wait_ms; waited_ms += sqlite3_sleep(pause_ms)) {
      const int result = sqlite3_exec(handle, "PRAGMA journal_mode = MEMORY", nullptr, nullptr, nullptr);
      if (result != SQLITE_BUSY || !claim_.is_only_one()) return;
    }
  }

  fs::path database_;
  Claim claim_;
  sqlite3_int64 committed_bytes_ = 0;
};

}  // namespace

std::unique_ptr<File> open_writer(const fs::path& path) { return std::make_unique<Writer>(path); }

}  // namespace convtune::sql
