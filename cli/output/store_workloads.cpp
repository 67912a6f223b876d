#include "cli/output/store_workloads.h"

#include <filesystem>

#include "base/hash.h"
#include "base/print_stderr.h"
#include "base/terminal_text.h"
#include "base/text.h"
#include "formats/common/unicode.h"

namespace convtune::cli {
namespace {
namespace fs = std::filesystem;

std::string origin_of(const std::string& source, const Options& options) {
  std::error_code error;
  if (!fs::exists(source, error) || fs::is_directory(source, error)) return {};  // a suite or a spec
  const fs::path file = fs::canonical(source, error);
  if (error || !fs::is_regular_file(file)) return random_id();  // a pipe is never the same twice
  // Unlike the other flags that change a file's layers, --op is not in the workload's name.
  return to_name(file.string()) +
         (options.reading.op.empty() ? "" : " --op " + lowercase(options.reading.op));
}

}  // namespace

void store_workloads(std::vector<Workload>& workloads, Database& database, const Options& options) {
  for (std::size_t i = 0; i < workloads.size(); ++i) {
    const std::string& source = options.sources.at(i);
    const auto [name, replaces] = database.add_workload(workloads[i], origin_of(source, options));
    if (replaces) {
      print_stderr("{} has changed since it was stored, so its layers replace those of the workload '{}'.\n",
                   printable(source), printable(name));
    } else if (name != workloads[i].name) {
      print_stderr("{} is stored as the workload '{}', since '{}' has other layers.\n", printable(source),
                   printable(name), printable(workloads[i].name));
    }
    workloads[i].name = name;
  }
}

}  // namespace convtune::cli
