#pragma once

#include <chrono>
#include <filesystem>
#include <memory>

namespace convtune::sql {

// Keeps a database's writers on one machine, since SQLite's log needs memory that they share. Private to db/.
//
// Locks may not reach other machines. So each writer keeps a file in the folder .FILE-writers, named for its
// machine, and touches it while it lives.
class Claim {
 public:
  // Waits this long for another machine's writers, and then throws InputError. If they gave no sign of life
  // in that time, it takes over instead. `database` is absolute, and no link.
  explicit Claim(const std::filesystem::path& database,
                 std::chrono::milliseconds patience = std::chrono::seconds(10));
  ~Claim();
  Claim(const Claim&) = delete;
  Claim& operator=(const Claim&) = delete;

  bool is_held() const;  // false once another machine has taken over
  bool is_only_one() const;

 private:
  class Entry;
  std::unique_ptr<Entry> entry_;
};

// Also if that machine's writer was killed.
bool is_claimed_elsewhere(const std::filesystem::path& database);

}  // namespace convtune::sql
