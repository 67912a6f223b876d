#include "cli/output/output_file.h"

#include <fmt/core.h>

#include "base/error.h"
#include "base/files.h"
#include "db/database.h"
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

}  // namespace convtune::cli
