#include "cli/output/finish_writing.h"

#include <chrono>
#include <thread>

#include "base/print_stderr.h"
#include "db/upkeep.h"

namespace convtune::cli {

void finish_writing(Database& database, const Options& options) {
  using namespace std::chrono_literals;
  const auto deadline = std::chrono::steady_clock::now() + 5s;
  while (!checkpoint(database)) {
    if (std::chrono::steady_clock::now() > deadline) {
      print_stderr(
          "Another program is still reading {0}, so the latest changes stay in {0}-wal. Keep the two files "
          "together.\n",
          options.db);
      return;
    }
    std::this_thread::sleep_for(10ms);
  }
}

}  // namespace convtune::cli
