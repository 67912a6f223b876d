#include <fmt/core.h>

#include <algorithm>
#include <chrono>

#include "base/error.h"
#include "base/print_stderr.h"
#include "base/text.h"
#include "cli/commands/commands.h"
#include "cli/options/output_file.h"
#include "cli/options/tuner_options.h"
#include "formats/sources.h"
#include "ops/spec.h"
#include "reports/fields.h"
#include "tuner/candidates/candidate.h"

namespace convtune::cli {
namespace {

// The largest number that stands before `unit` in the assembler's report, which has a line for each kernel.
int64_t largest_before(std::string_view unit, std::string_view report) {
  int64_t largest = 0;
  for (auto end = report.find(unit); end != std::string_view::npos; end = report.find(unit, end + 1)) {
    const auto start = report.rfind(' ', end - 1) + 1;
    largest = std::max(largest, parse_integer(report.substr(start, end - start)).value_or(0));
  }
  return largest;
}

void keep(const std::filesystem::path& folder, const CompileJob& job, const Compilation& compilation) {
  for (const auto& [name, text] : job.files) {
    std::error_code reported_by_the_write;
    std::filesystem::create_directories((folder / name).parent_path(), reported_by_the_write);
    write_output(folder / name, text);
  }
  write_output(folder / "kernel.cubin", compilation.binary);
}

Compilation compile_naming_paths(const CompileJob& job, const Catalog& catalog) {
  try {
    return compile_uncached(job);
  } catch (const BuildError& error) {
    throw BuildError(catalog.with_paths(error.what()));
  }
}

std::vector<KernelStep> first_steps_of_modules(const Plan& plan) {
  std::vector<KernelStep> firsts;
  for (const Step& each : plan.steps) {
    const auto& step = std::get<KernelStep>(each);
    if (std::ranges::count(firsts, step.module, &KernelStep::module) == 0) firsts.push_back(step);
  }
  return firsts;
}

}  // namespace

int compile_command(const Options& options) {
  const std::vector<Layer> layers = layers_of(read_sources(options.sources, options.reading));
  const Selection selection = selection_of(options);
  const DeviceInfo card = typical_device_info(options.arch);

  Listing listing({"name", "spec", "variant", "config", "source", "registers", "local_bytes", "shared_bytes",
                   "blocks", "threads", "seconds", "folder"},
                  {"spec"});
  int number = 0;
  for (const Layer& layer : layers) {
    const Target target{layer.problem, card, options.size_generic ? Sizing::generic : Sizing::fixed};
    const std::vector<SearchSpace> spaces = search_spaces(selection, target);
    const auto takers =
        std::ranges::count_if(spaces, [](const SearchSpace& space) { return !space.list.configs.empty(); });
    const auto candidates = in_turns(spaces, selection.max_candidates.value_or(takers));
    if (layers.size() == 1) require_candidates(spaces, layer.problem);
    if (candidates.empty()) print_stderr("warning: no candidate for '{}'\n", to_spec(layer.problem));

    for (const auto& [variant, config] : candidates) {
      const Plan plan = plan_of(*variant, target, config);
      for (const KernelStep& step : first_steps_of_modules(plan)) {
        const CompileJob job =
            make_job(plan.modules.at(step.module).source, selection.catalog.files(), plan.architecture);
        const auto start = std::chrono::steady_clock::now();
        const Compilation compilation = compile_naming_paths(job, selection.catalog);
        const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;

        const std::string folder =
            options.output.empty() ? "" : fmt::format("{}/{}-{}", options.output, number++, variant->name());
        if (!folder.empty()) keep(folder, job, compilation);
        const ExtentValues extents = extent_values(layer.problem);
        listing.add_row({layer.name, plan.spec, variant->name(), config, job.path,
                         largest_before(" registers", compilation.log),
                         largest_before(" bytes stack frame", compilation.log),
                         step.shared_bytes.evaluate(extents),
                         (step.grid[0] * step.grid[1] * step.grid[2]).evaluate(extents),
                         int64_t{step.block[0]} * step.block[1] * step.block[2], elapsed.count(), folder});
      }
    }
  }
  listing.print(options.format);
  return 0;
}

}  // namespace convtune::cli
