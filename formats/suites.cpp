#include "formats/suites.h"

#include <fmt/core.h>

#include <filesystem>

#include "base/file_set.h"
#include "formats/csv/workload_file.h"

namespace convtune {

const FileSet& builtin_workload_files();

std::vector<std::string> suite_names() {
  std::vector<std::string> names;
  for (const auto& [path, text] : builtin_workload_files())
    names.push_back(std::filesystem::path(path).stem());
  return names;
}

std::optional<Workload> find_suite(std::string_view name) {
  const auto found = builtin_workload_files().find(fmt::format("workloads/{}.csv", name));
  if (found == builtin_workload_files().end()) return std::nullopt;
  return Workload{std::string(name), read_workload_csv(found->second).layers()};
}

}  // namespace convtune
