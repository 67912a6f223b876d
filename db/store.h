#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "db/file/file.h"
#include "db/tables/trial_rows.h"

namespace convtune {

// Records to and from rows. The caller holds the transaction. Private to db/.
// Each put is idempotent and commutes with the others, which is all that a merge needs.
class Store {
 public:
  explicit Store(std::unique_ptr<sql::File> file) : file_(std::move(file)) {}

  const std::string& name() const { return file_->name(); }
  const sql::Connection& sql() const { return file_->sql(); }
  sql::Transaction begin_read() const { return {*file_, sql::File::Access::read}; }
  sql::Transaction begin_write() const { return {*file_, sql::File::Access::write}; }

  // What `work` returns in a transaction that no other machine has disturbed.
  template <class Work>
  auto read(const Work& work) const {
    while (true) {
      const sql::Transaction transaction(*file_, sql::File::Access::lookup);
      try {
        if (auto result = work(); !file_->was_disturbed()) return result;
      } catch (const InputError&) {
        if (!file_->was_disturbed()) throw;
      }
      if (!transaction.is_outermost()) give_up_reading();
    }
  }

  KeyId find(const TuningKey& key) const;
  KeyId find_or_add(const TuningKey& key) const;

  void put_plan(const std::string& bytes) const;
  void put_floor(KeyId id, double floor_us, int64_t created_us) const;
  void put_pin(KeyId id, const Pin& pin, int64_t created_us) const;  // an empty variant unpins
  // Call after a change that can move the winner, so that the views show it.
  void refresh_winner(const TuningKey& key) const { store_winner(sql(), find(key)); }

  // Only those that ranking looks at.
  std::vector<Trial> deciding_trials(const TuningKey& key) const {
    return read_deciding_trials(sql(), find(key), key);
  }
  std::optional<std::string> plan(const std::string& hash) const;  // nothing if missing or damaged
  std::optional<Pin> pin(const TuningKey& key) const { return read_pin(sql(), find(key)); }

 private:
  [[noreturn]] void give_up_reading() const;

  std::unique_ptr<sql::File> file_;
};

}  // namespace convtune
