#include "base/process.h"

#include <gtest/gtest.h>

#include <future>
#include <string>
#include <vector>

namespace convtune {
namespace {

// A child that held another spawn's pipe would keep that spawn waiting for as long as it lives.
TEST(Process, InheritsNoPipeOfAnotherThreadsChild) {
  const auto count_pipes = [] {
    return run_process({"sh", "-c", "ls -l /proc/self/fd/ | grep -c pipe"}).output;
  };
  const std::string alone = count_pipes();
  std::vector<std::future<std::string>> counts(64);
  for (auto& count : counts) count = std::async(std::launch::async, count_pipes);
  for (auto& count : counts) EXPECT_EQ(count.get(), alone);
}

}  // namespace
}  // namespace convtune
