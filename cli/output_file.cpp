#include "cli/output_file.h"

#include <fmt/core.h>

#include <filesystem>

#include "base/error.h"
#include "db/database.h"

namespace convtune::cli {

void check_output(const Options& o) {
  if (o.output.empty()) return;
  if (is_sqlite_file(o.output)) {
    throw InputError(fmt::format("will not overwrite the database {}. Name another --output.", o.output));
  }
  std::vector<std::string> files{o.db, o.input, o.weight, o.bias, o.scale, o.residual, o.add, o.slopes};
  files.insert(files.end(), o.kernels.begin(), o.kernels.end());
  files.insert(files.end(), o.sources.begin(), o.sources.end());
  for (const std::string& read : files) {
    std::error_code missing;
    if (std::filesystem::equivalent(o.output, read, missing)) {
      throw InputError(
          fmt::format("will not overwrite {}, which the command reads. Name another --output.", o.output));
    }
  }
}

}  // namespace convtune::cli
