// One file that several machines reach. Another machine is known by its entry in the folder of writers.
#include <fcntl.h>
#include <sys/file.h>

#include <thread>

#include "base/descriptor.h"
#include "db/file/claim.h"
#include "db/upkeep.h"
#include "tests/db/database_file.h"

namespace convtune {
namespace {

using namespace made_up;
using namespace std::chrono_literals;

class TwoMachines : public DatabaseFile {
 protected:
  fs::path writers() const { return folder_.path() / ("." + path_.filename().string() + "-writers"); }
  fs::path their_entry() const { return writers() / "another-machine@node7"; }
  fs::path only_entry() const { return *fs::directory_iterator(writers()); }
  void add_their_entry() const {
    fs::create_directory(writers());
    write_file(their_entry(), "");
  }
  std::string refusal_of_claim() const {
    return refusal([&] { sql::Claim(path_, 200ms); });
  }
};

TEST_F(TwoMachines, ASecondWriterIsRefusedWhileTheFirstGivesSignsOfLife) {
  // Neither their lock nor their clock is that of this machine.
  add_their_entry();
  const std::jthread heart([&](const std::stop_token& stop) {
    for (; !stop.stop_requested(); std::this_thread::sleep_for(5ms))
      fs::last_write_time(their_entry(), fs::file_time_type::clock::now() - 24h);
  });
  EXPECT_NE(refusal_of_claim().find("another machine, node7"), std::string::npos);
  EXPECT_EQ(only_entry(), their_entry());
}

TEST_F(TwoMachines, AWriterKeepsTouchingItsEntry) {
  const sql::Claim claim(path_, 50ms);
  const auto first = fs::last_write_time(only_entry());
  for (int i = 0; i < 2000 && fs::last_write_time(only_entry()) == first; ++i)
    std::this_thread::sleep_for(5ms);
  EXPECT_NE(fs::last_write_time(only_entry()), first);
}

TEST_F(TwoMachines, ASuspendedWriterWhoseLockIsSeenKeepsItsClaim) {
  add_their_entry();
  const Descriptor theirs(open(their_entry().c_str(), O_RDWR));
  ASSERT_EQ(flock(theirs.get(), LOCK_EX), 0);
  EXPECT_NE(refusal_of_claim().find("another machine, node7"), std::string::npos);
}

TEST_F(TwoMachines, AWriterThatEndsSoonIsWaitedFor) {
  add_winner();
  add_their_entry();
  const std::jthread ending([&] {
    std::this_thread::sleep_for(50ms);
    fs::remove(their_entry());
  });
  add_winner("b", 2);
  EXPECT_EQ(files().size(), 1);
}

TEST_F(TwoMachines, AKilledWritersResultsAreTakenOver) {
  add_winner_and_die();
  fs::rename(only_entry(), their_entry());
  EXPECT_EQ(refusal_of_claim(), "");
  add_winner("b", 2);
  EXPECT_EQ(hashes(reader().ranking(key())), "a b");
  EXPECT_EQ(files().size(), 1);
}

TEST_F(TwoMachines, AWriterThatWakesAfterATakeoverChangesNothing) {
  std::optional<Database> sleeper = writer();
  conclude(*sleeper, {finalist("a", 1)});
  fs::remove(only_entry());
  add_their_entry();
  EXPECT_EQ(refusal_of_claim(), "");
  Database taker = writer();
  conclude(taker, {finalist("b", 2)});

  const auto before = files();
  checkpoint(*sleeper);
  EXPECT_NE(refusal([&] { conclude(*sleeper, {finalist("c", 3)}); }).find("took over"), std::string::npos);
  sleeper.reset();
  EXPECT_EQ(files(), before);
  EXPECT_EQ(hashes(reader().ranking(key())), "a b");
}

TEST_F(TwoMachines, AReaderSeesTheOthersCommitsWithoutItsIndex) {
  Database theirs = writer();
  conclude(theirs, {finalist("a", 1)});
  add_their_entry();
  // What another machine keeps in memory need not be in the file.
  fs::remove(beside("-shm"));
  write_file(beside("-shm"), std::string(32768, 0));
  const Database opened = reader();
  auto snapshot = opened.snapshot();
  conclude(theirs, {finalist("b", 2)});
  EXPECT_TRUE(checkpoint(theirs));
  conclude(theirs, {finalist("c", 3)});
  const auto before = files();
  EXPECT_EQ(hashes(opened.ranking(key())), "a");
  snapshot.reset();
  EXPECT_EQ(hashes(opened.ranking(key())), "a b c");
  EXPECT_EQ(files(), before);
}

TEST_F(TwoMachines, AReaderSeesWholeResultsWhileTheOtherFoldsItsLog) {
  add_winner();
  const pid_t child = start_child([&] {
    Database theirs = writer();
    add_their_entry();
    for (int round = 0; round < 60; ++round, usleep(1000)) {
      conclude(theirs, {finalist("a", 1), finalist("b", 2), finalist("c", 3)});
      if (round % 3 == 0) checkpoint(theirs);
    }
    return true;
  });
  const Database opened = reader();
  int status = 0;
  for (std::size_t seen = 1; waitpid(child, &status, WNOHANG) == 0;) {
    const std::size_t count = opened.trials(key()).size();
    ASSERT_TRUE(count % 3 == 1 && count >= seen) << count << " after " << seen;
    seen = count;
  }
  EXPECT_EQ(status, 0);
  EXPECT_EQ(opened.trials(key()).size(), 181);
}

TEST_F(TwoMachines, AReadThatAnUnseenWriterOvertakesFailsAndTheNextIsRight) {
  add_winner();
  const std::string one = read_file(path_);
  add_winner("b", 2);
  const Database opened = reader();
  auto snapshot = opened.snapshot();
  const Descriptor file(open(path_.c_str(), O_WRONLY));
  ASSERT_EQ(write(file.get(), one.data(), one.size()), one.size());
  fs::last_write_time(path_, fs::last_write_time(path_) + 1s);
  EXPECT_NE(refusal([&] { opened.ranking(key()); }).find("while this command read it"), std::string::npos);
  snapshot.reset();
  EXPECT_EQ(hashes(opened.ranking(key())), "a");
}

}  // namespace
}  // namespace convtune
