// The database as a file, among other processes and mishaps.
#include <fcntl.h>
#include <gtest/gtest.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sqlite3.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <random>

#include "base/files.h"
#include "db/store.h"
#include "db/upkeep.h"
#include "ops/spec.h"
#include "tests/db/database_file.h"

namespace convtune {
namespace {

using namespace made_up;

constexpr const char* half_a_write =
    "PRAGMA cache_size = 1; BEGIN; INSERT INTO plans VALUES ('large', zeroblob(200000), NULL)";

TEST_F(DatabaseFile, AtRestItIsOnePlainFile) {
  add_winner();
  EXPECT_EQ(hashes(reader().ranking(key())), "a");
  EXPECT_TRUE(fs::exists(path_));
  EXPECT_EQ(std::distance(fs::directory_iterator(folder_.path()), {}), 1);
}

TEST_F(DatabaseFile, ReadingCreatesNothing) {
  EXPECT_NE(refusal([&] { reader(); }).find("does not exist"), std::string::npos);
  EXPECT_FALSE(fs::exists(path_));
}

TEST_F(DatabaseFile, ABlankFileIsAnEmptyDatabase) {
  write_file(path_, "");
  EXPECT_TRUE(reader().gpus().empty());
  EXPECT_EQ(fs::file_size(path_), 0);
}

TEST_F(DatabaseFile, TheFirstVersionIsMigratedByWritersAndLeftAloneByReaders) {
  const std::string hash = content_hash("plan");
  run_sql(read_file("db/migrations/001.sql") +
          "PRAGMA application_id = 0x436e7654; PRAGMA user_version = 1;" + "INSERT INTO plans VALUES ('" +
          hash + "', CAST('plan' AS BLOB))");
  const std::string before = read_file(path_);
  EXPECT_EQ(reader().plan(hash), "plan");
  EXPECT_TRUE(read_file(path_) == before);
  add_winner();
  EXPECT_GT(writer().store().sql().integer("PRAGMA user_version"), 1);
  EXPECT_EQ(reader().plan(hash), "plan");
  EXPECT_TRUE(find_damage(reader()).empty());
}

TEST_F(DatabaseFile, ANewerVersionIsRefused) {
  add_winner();
  run_sql("PRAGMA user_version = 999");
  expect_refused_untouched("schema version 999");
}

TEST_F(DatabaseFile, ANewerVersionIsRefusedWhateverAKillLeftBesideIt) {
  add_winner();
  run_sql_and_die("PRAGMA journal_mode = WAL; PRAGMA user_version = 999");
  expect_refused_untouched("schema version 999");
  ASSERT_TRUE(fs::remove(beside("-shm")));
  expect_refused_untouched("schema version 999");
  run_sql("SELECT 1 FROM plans");
  ASSERT_FALSE(fs::exists(beside("-wal")));
  expect_refused_untouched("schema version 999");
  run_sql_and_die(std::string("PRAGMA journal_mode = DELETE;") + half_a_write);
  ASSERT_TRUE(fs::exists(beside("-journal")));
  expect_refused_untouched("schema version 999");
}

TEST_F(DatabaseFile, AWriterUndoesAnotherProgramsHalfWrite) {
  add_winner();
  run_sql_and_die(half_a_write);
  EXPECT_NE(refusal([&] { reader(); }).find("half a write"), std::string::npos);
  add_winner("b", 2);
  EXPECT_EQ(hashes(reader().ranking(key())), "a b");
}

TEST_F(DatabaseFile, OtherFilesAreRefused) {
  run_sql("CREATE TABLE recipes (name)");
  expect_refused_untouched("not a convtune database");
  run_sql_and_die("PRAGMA journal_mode = WAL; INSERT INTO recipes VALUES ('soup')");
  expect_refused_untouched("not a convtune database");
  write_file(path_, "op,c,k\nconv,3,4\n");
  expect_refused_untouched("not a database");
  write_file(path_, "\n");
  expect_refused_untouched("not a convtune database");
}

TEST_F(DatabaseFile, ServesFromAReadOnlyFolder) {
  add_winner();
  expect_served_read_only();
}

TEST_F(DatabaseFile, ServesFromAReadOnlyFolderInLogMode) {
  add_winner();
  run_sql("PRAGMA journal_mode = WAL");
  expect_served_read_only();
}

TEST_F(DatabaseFile, ServesFromAReadOnlyFolderAfterAKill) {
  add_winner_and_die();
  expect_served_read_only();
}

TEST_F(DatabaseFile, ServesFromAReadOnlyFolderWithALogButNoIndex) {
  add_winner_and_die();
  ASSERT_TRUE(fs::remove(path_.string() + "-shm"));
  expect_served_read_only();
}

TEST_F(DatabaseFile, ServesFromAReadOnlyFolderAfterAKillThatLeftOnlyTheLogsHeader) {
  add_winner();
  run_sql_and_die("PRAGMA journal_mode = WAL; DELETE FROM trials");
  fs::resize_file(beside("-wal"), 32);
  expect_served_read_only();
}

TEST_F(DatabaseFile, AReaderNeitherWaitsForNorSeesAnOpenTransaction) {
  add_winner();
  const Database busy = writer();
  const auto transaction = busy.store().begin_write();
  busy.store().sql().execute("DELETE FROM trials");
  EXPECT_EQ(hashes(reader().ranking(key())), "a");
}

TEST_F(DatabaseFile, WritersThatComeAndGoAllFinishAndReadersSeeWholeResults) {
  constexpr int writers = 3;
  constexpr int rounds = 15;
  std::vector<pid_t> children;
  children.reserve(writers + 1);
  for (int i = 0; i < writers; ++i) {
    children.push_back(start_child([&] {
      for (int round = 0; round < rounds; ++round) {
        Database database = writer();
        conclude(database, {finalist("a", 1), finalist("b", 2), finalist("c", 3)});
      }
      return true;
    }));
  }
  children.push_back(start_child([&] {
    for (int round = 0; round < 100; ++round, usleep(2000)) {
      if (fs::exists(path_) && reader().trials(key()).size() % 3 != 0) return false;
    }
    return true;
  }));
  for (const pid_t child : children) EXPECT_TRUE(succeeds(child));
  EXPECT_EQ(reader().trials(key()).size(), 3 * writers * rounds);
  EXPECT_TRUE(find_damage(reader()).empty());
}

TEST_F(DatabaseFile, FiftyKillsLoseNoCommittedTrial) {
  void* const shared =
      mmap(nullptr, sizeof(std::atomic<int>), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  auto& committed = *new (shared) std::atomic<int>(0);
  std::mt19937 random(7);
  for (int kills = 0; kills < 50; ++kills) {
    const int before = committed;
    const pid_t child = start_child([&]() -> bool {
      for (;;) {  // reopens, so that kills also land in the changes of journal mode
        Database database = writer();
        for (int i = 0; i < 5; ++i, committed += 2) conclude(database, {finalist("a", 1), finalist("b", 2)});
      }
    });
    // Every other kill waits for a commit, so that the test means the same on a busy machine.
    while (kills % 2 == 1 && committed == before && waitpid(child, nullptr, WNOHANG) == 0) usleep(200);
    usleep(random() % 8000);
    kill(child, SIGKILL);
    waitpid(child, nullptr, 0);
    if (!fs::exists(path_)) continue;
    const int stored = static_cast<int>(reader().trials(key()).size());
    ASSERT_TRUE(stored == committed || stored == committed + 2) << stored << " of " << committed;
    ASSERT_EQ(find_damage(reader()), std::vector<std::string>{});
    committed = stored;
  }
  EXPECT_GE(committed, 50);
  munmap(shared, sizeof(std::atomic<int>));
}

TEST_F(DatabaseFile, AFullDiskLeavesItWhole) {
  add_winner();
  EXPECT_TRUE(succeeds(start_child([&] {
    const rlimit limit{300'000, 300'000};
    std::signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &limit);
    std::size_t committed = 1;
    const std::string message = refusal([&] {
      for (Database database = writer();; ++committed) database.add_trial(trial("b", 2));
    });
    return message.find("space") != std::string::npos && committed > 1 &&
           reader().trials(key()).size() == committed;
  })));
  EXPECT_TRUE(find_damage(reader()).empty());
  add_winner();
}

TEST_F(DatabaseFile, NothingIsCommittedThatOnlyTheLogHasRoomFor) {
  add_winner();
  run_sql("INSERT INTO plans VALUES ('large', zeroblob(400000), NULL)");
  const rlim_t size = fs::file_size(path_);
  for (const rlim_t room : {size + 4096, size / 2}) {
    EXPECT_TRUE(succeeds(start_child([&] {
      const rlimit limit{room, room};
      std::signal(SIGXFSZ, SIG_IGN);
      setrlimit(RLIMIT_FSIZE, &limit);
      const Trial large = with(trial("b", 2), &Trial::detail, std::string(50'000, 'x'));
      return refusal([&] { writer().add_trial(large); }).find("no room") != std::string::npos;
    })));
    EXPECT_EQ(files().size(), 1);
    EXPECT_EQ(find_damage(reader()), std::vector<std::string>{});
    EXPECT_EQ(hashes(reader().trials(key())), "a");
  }
}

TEST_F(DatabaseFile, ACommitReservesItsRoomInTheFile) {
  add_winner();
  const auto before = fs::file_size(path_);
  Database database = writer();
  database.add_trial(with(trial("b", 2), &Trial::detail, std::string(50'000, 'x')));
  const auto reserved = fs::file_size(path_);
  EXPECT_GT(reserved, before);
  const fs::path alone = folder_.path() / "alone.db";
  fs::copy_file(path_, alone);
  EXPECT_EQ(find_damage(alone), std::vector<std::string>{});
  EXPECT_TRUE(checkpoint(database));
  EXPECT_EQ(fs::file_size(path_), reserved);
}

// Counted in SQLite's own steps, which do not depend on the machine's load.
TEST_F(DatabaseFile, LookingUpOneLayerCostsTheSameInALargerDatabase) {
  Database database = writer();
  conclude(database, {finalist("a", 1)});
  const auto steps_with = [&](int layers) {
    auto transaction = database.store().begin_write();
    for (int c = 4; c < 4 + layers; ++c) {
      const TuningKey other{"conv c=" + std::to_string(c) + " in=8x8 k=4", key().gpu};
      conclude(database, {finalist("a", 1, other)});
      database.add_workload({other.spec, {{"layer", 1, parse_spec(other.spec)}}});
    }
    transaction.commit();
    const Database opened = reader();
    const auto snapshot = opened.snapshot();
    int steps = 0;
    sqlite3_progress_handler(
        opened.store().sql().handle(), 1, [](void* count) { return ++*static_cast<int*>(count), 0; }, &steps);
    opened.gpus();
    opened.plan(opened.ranking(key()).at(0).plan_hash);
    opened.searches(key());
    opened.floor_us(key());
    opened.layer_name(key().spec);
    opened.specs_in_family(family_key(parse_spec(key().spec)), key().gpu, "cold");
    return steps;
  };
  const int small = steps_with(30);
  EXPECT_GT(small, 0);
  EXPECT_LT(steps_with(300), small * 1.1);
}

// Makes this process's kernel one that does not know the command.
bool forget_open_file_locks() {
  std::array<sock_filter, 6> rules{{BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                                    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_fcntl, 0, 3),
                                    BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, args[1])),
                                    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, F_OFD_GETLK, 0, 1),
                                    BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EINVAL),
                                    BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)}};
  const sock_fprog program{rules.size(), rules.data()};
  return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
         prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0;
}

TEST_F(DatabaseFile, IsRefusedWhereItsLocksCouldBeLost) {
  add_winner();
  if (!succeeds(start_child(forget_open_file_locks))) GTEST_SKIP() << "this kernel has no seccomp filters";
  EXPECT_TRUE(succeeds(start_child([&] {
    return forget_open_file_locks() && refusal([&] { reader(); }).find("F_OFD_SETLK") != std::string::npos &&
           refusal([&] { writer(); }).find("F_OFD_SETLK") != std::string::npos;
  })));
}

}  // namespace
}  // namespace convtune
