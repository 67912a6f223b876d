// A reader that stays open, as a Dispatcher's does.
#include <fcntl.h>

#include "base/descriptor.h"
#include "db/upkeep.h"
#include "tests/db/database_file.h"

namespace convtune {
namespace {

using namespace made_up;

class OpenReader : public DatabaseFile {
 protected:
  // As another process sees it.
  bool is_locked() const {
    return succeeds(start_child([&] {
      struct flock whole = {.l_type = F_WRLCK};
      return fcntl(open(path_.c_str(), O_RDONLY), F_GETLK, &whole) == 0 && whole.l_type != F_UNLCK;
    }));
  }
};

TEST_F(OpenReader, KeepsItsLockWhenItsProcessCopiesTheFile) {
  add_winner();
  const Database opened = reader();
  auto snapshot = opened.snapshot();
  read_file(path_);
  reader().gpus();
  EXPECT_TRUE(is_locked());
  snapshot.reset();
  EXPECT_FALSE(is_locked());
}

TEST_F(OpenReader, LeavesItsProcessTheLocksOfAnotherSqlite) {
  add_winner();
  const Descriptor theirs(open(path_.c_str(), O_RDONLY));
  struct flock first_byte = {.l_type = F_RDLCK, .l_len = 1};
  ASSERT_EQ(fcntl(theirs.get(), F_SETLK, &first_byte), 0);
  const auto descriptors_after_a_read = [&] {
    reader().gpus();
    return std::distance(fs::directory_iterator("/proc/self/fd"), {});
  };
  const auto descriptors = descriptors_after_a_read();
  EXPECT_EQ(descriptors_after_a_read(), descriptors);
  EXPECT_TRUE(is_locked());
}

TEST_F(OpenReader, SeesEachWritersResultsAndKeepsNoneFromFoldingItsLog) {
  write_file(path_, "");
  const Database opened = reader();
  std::string expected;
  for (int round = 1; round <= 3; ++round) {
    {
      Database database = writer();
      conclude(database, {finalist(std::to_string(round), round)});
      expected += (round > 1 ? " " : "") + std::to_string(round);
      EXPECT_EQ(hashes(opened.ranking(key())), expected);
    }
    EXPECT_EQ(files().size(), 1);
    EXPECT_EQ(hashes(opened.ranking(key())), expected);
  }
}

TEST_F(OpenReader, SeesLaterResultsWithoutWriteAccess) {
  if (geteuid() != 0) GTEST_SKIP() << "needs root, to read as another user";
  fs::permissions(folder_.path(), fs::perms{0755});
  for (const char* state : {"PRAGMA journal_mode = DELETE", "PRAGMA journal_mode = WAL"}) {
    fs::remove(path_);
    add_winner();
    run_sql(state);
    fs::permissions(path_, fs::perms{0644});
    const pid_t child = start_child([&] {
      if (!leave_root()) return false;
      const Database opened = reader();
      for (const char* expected : {"a", "a b", "a b c"}) {
        if (hashes(opened.ranking(key())) != expected) return false;
        raise(SIGSTOP);
      }
      return true;
    });
    const auto after_its_read = [&](const std::function<void()>& work) {
      int status = 0;
      ASSERT_TRUE(waitpid(child, &status, WUNTRACED) == child && WIFSTOPPED(status)) << state;
      work();
      kill(child, SIGCONT);
    };
    std::optional<Database> live;
    after_its_read([&] { add_winner("b", 2); });
    after_its_read([&] { conclude(live.emplace(writer()), {finalist("c", 3)}); });
    after_its_read([&] { live.reset(); });
    EXPECT_TRUE(succeeds(child));
  }
}

TEST_F(OpenReader, FollowsAFileThatIsReplacedAndOutlivesOneThatIsDeleted) {
  add_winner("old");
  const std::string old = read_file(path_);
  add_winner("new", 2);
  const Database opened = reader();
  write_file(path_, old);
  EXPECT_EQ(hashes(opened.ranking(key())), "old");
  fs::remove(path_);
  EXPECT_EQ(hashes(opened.ranking(key())), "old");
}

TEST_F(OpenReader, SeesWhatIsAddedToAnOlderSchema) {
  run_sql(read_file("db/migrations/001.sql") + "PRAGMA application_id = 0x436e7654; PRAGMA user_version = 1");
  const Database opened = reader();
  EXPECT_TRUE(opened.gpus().empty());
  add_winner();
  EXPECT_EQ(hashes(opened.ranking(key())), "a");
}

}  // namespace
}  // namespace convtune
