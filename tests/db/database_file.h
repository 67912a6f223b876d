#pragma once

#include <gtest/gtest.h>
#include <sqlite3.h>
#include <sys/wait.h>
#include <unistd.h>

#include <functional>
#include <map>

#include "base/files.h"
#include "db/sqlite/connection.h"
#include "tests/db/made_up.h"

// A database in a folder of its own, and other processes to share it with.
namespace convtune::made_up {

namespace fs = std::filesystem;

// The child exits with 0 if `work` returns true.
inline pid_t start_child(const std::function<bool()>& work) {
  const pid_t child = fork();
  if (child != 0) return child;
  try {
    _exit(work() ? 0 : 1);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    _exit(2);
  }
}

inline bool succeeds(pid_t child) {
  int status = 0;
  return waitpid(child, &status, 0) == child && WIFEXITED(status) && WEXITSTATUS(status) == 0;
}

inline std::string refusal(const std::function<void()>& work) {
  try {
    work();
  } catch (const InputError& error) {
    return error.what();
  }
  return "";
}

// Permissions do not bind root.
inline bool leave_root() {
  constexpr uid_t nobody = 65534;
  return geteuid() != 0 || setuid(nobody) == 0;
}

class DatabaseFile : public testing::Test {
 protected:
  Database reader() const { return Database::open_for_reading(path_); }
  Database writer() const { return Database::open_for_writing(path_); }
  void run_sql(const std::string& script) const {
    sql::Connection(path_, SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE, "test").run_script(script);
  }
  void run_sql_and_die(const std::string& script) const {
    ASSERT_TRUE(succeeds(start_child([&]() -> bool {
      const sql::Connection connection(path_, SQLITE_OPEN_READWRITE, "test");
      connection.run_script(script);
      _exit(0);
    })));
  }
  void add_winner(const std::string& variant = "a", double time_us = 1) const {
    Database database = writer();
    conclude(database, {finalist(variant, time_us)});
  }
  void add_winner_and_die() const {
    ASSERT_TRUE(succeeds(start_child([&]() -> bool {
      Database database = writer();
      conclude(database, {finalist("a", 1)});
      _exit(0);
    })));
  }

  std::map<fs::path, std::string> files() const {
    std::map<fs::path, std::string> hashes;
    for (const auto& file : fs::recursive_directory_iterator(folder_.path()))
      hashes[file] = file.is_directory() ? "" : content_hash(read_file(file));
    return hashes;
  }
  fs::path beside(const char* suffix) const { return path_.string() + suffix; }

  void expect_refused_untouched(const std::string& cause) const {
    const auto before = files();
    EXPECT_NE(refusal([&] { reader(); }).find(cause), std::string::npos);
    EXPECT_NE(refusal([&] { writer(); }).find(cause), std::string::npos);
    EXPECT_EQ(files(), before);
  }

  void expect_served_read_only() const {
    for (const auto& file : fs::directory_iterator(folder_.path()))
      fs::permissions(file, fs::perms{file.is_directory() ? 0755U : 0444U});
    fs::permissions(folder_.path(), fs::perms{0555});
    EXPECT_TRUE(succeeds(start_child([&] {
      return leave_root() && hashes(reader().ranking(key())) == "a" && !refusal([&] { writer(); }).empty();
    })));
    fs::permissions(folder_.path(), fs::perms{0700});
  }

  TemporaryFolder folder_;
  fs::path path_ = folder_.path() / "it's 100% ?#é.db";
};

}  // namespace convtune::made_up
