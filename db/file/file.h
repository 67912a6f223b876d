#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "db/sqlite/connection.h"

// The database as a file among other processes and machines. Private to db/.
//
// While a writer has it open it keeps a write-ahead log, so that commits are cheap and readers never wait.
// The last writer to leave folds the log back: at rest it is one plain file.
namespace convtune::sql {

// A connection, and what must happen around its transactions.
class File {
 public:
  // A lookup is a read that its caller repeats if it was disturbed.
  enum class Access { lookup, read, write };

  explicit File(std::string name) : name_(std::move(name)) {}
  virtual ~File() = default;
  File(const File&) = delete;
  File& operator=(const File&) = delete;

  const std::string& name() const { return name_; }
  // A reader has one only within a Transaction.
  const Connection& sql() const { return connection_.value(); }
  // Whether another machine has written under the present read, which may then have seen anything.
  virtual bool was_disturbed() const { return false; }

 protected:
  friend class Transaction;
  virtual void begin(Access access);
  virtual void commit();
  virtual void end() noexcept;  // rolls back what is not committed

  std::optional<Connection> connection_;

 private:
  std::string name_;
  bool in_transaction_ = false;
};

// Rolls back unless committed. Inside another transaction it is part of that one.
class Transaction {
 public:
  Transaction(File& file, File::Access access);
  ~Transaction() { end(); }
  Transaction(const Transaction&) = delete;
  Transaction& operator=(const Transaction&) = delete;

  bool is_outermost() const { return is_outermost_; }
  void commit();

 private:
  void end() noexcept;

  File& file_;
  bool is_outermost_;
};

// Each transaction sees all that was committed before it, in whichever file then has this path.
std::unique_ptr<File> open_reader(const std::filesystem::path& path);
std::unique_ptr<File> open_writer(const std::filesystem::path& path);
std::unique_ptr<File> open_in_memory();

}  // namespace convtune::sql
