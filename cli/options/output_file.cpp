#include "cli/options/output_file.h"

#include <fmt/core.h>

#include <chrono>
#include <thread>

#include "base/error.h"
#include "base/files.h"
#include "base/print_stderr.h"
#include "db/upkeep.h"
#include "device/kernel_file.h"

namespace convtune::cli {
namespace {

void refuse_to_lose(const std::filesystem::path& path) {
  if (is_sqlite_file(path)) {
    throw InputError(fmt::format(
        "will not overwrite {}, which is a database or part of one. Name another --output.", path.string()));
  }
  if (is_input(path)) {
    throw InputError(
        fmt::format("will not overwrite {}, which the command reads. Name another --output.", path.string()));
  }
}

}  // namespace

void check_output(const Options& o) {
  note_input(o.db);
  for (const auto& [name, file] : o.tensor_files) note_input(file);
  for (const std::string& source : o.sources) note_input(source);
  if (o.output.empty()) return;
  for (const std::string& kernel : o.kernels) {
    for (const auto& [name, path] : read_kernel_file(kernel).paths) note_input(path);
  }
  refuse_to_lose(o.output);
}

void write_output(const std::filesystem::path& path, std::string_view bytes) {
  refuse_to_lose(path);
  write_file(path, bytes);
}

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
