#include "cli/sources.h"

#include <fmt/core.h>

#include "base/files.h"
#include "formats/messages.h"
#include "formats/suites.h"
#include "formats/unicode.h"
#include "formats/workload_csv.h"
#include "ops/spec.h"

namespace convtune::cli {
namespace {

Workload read_source(const std::string& source) {
  if (auto suite = find_suite(source)) return *suite;
  std::error_code ignored;
  if (!std::filesystem::exists(source, ignored) && source.find('=') != std::string::npos) {
    const Problem problem = parse_spec(source);
    return {to_spec(problem), {{std::string(name_of(problem.op)), 1, problem}}};
  }
  const std::string text = decode_text(read_file(source));
  const Imported imported = at_place(source, [&] { return read_workload_csv(text); });
  for (const std::string& note : imported.notes()) fmt::print(stderr, "{}: {}\n", source, note);
  return {std::filesystem::path(source).stem(), imported.layers()};
}

}  // namespace

std::vector<Workload> read_sources(const Options& options) {
  std::vector<Workload> workloads;
  for (const std::string& source : options.sources) workloads.push_back(read_source(source));
  return workloads;
}

}  // namespace convtune::cli
