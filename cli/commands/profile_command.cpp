#include <fmt/core.h>

#include "base/error.h"
#include "base/files.h"
#include "base/print_stderr.h"
#include "base/process.h"
#include "cli/commands/commands.h"
#include "cli/options/output_file.h"
#include "cli/options/tuner_options.h"
#include "db/database.h"
#include "formats/sources.h"
#include "tuner/worker/worker_server.h"

namespace convtune::cli {
namespace {

namespace fs = std::filesystem;
using Words = std::vector<std::string>;

struct Tool {
  std::string name;
  std::string extension;
  Words command;  // up to the program that it runs
  Words bench_flags;
};

Tool nsight_systems(const fs::path& report) {
  return {"Nsight Systems",
          ".nsys-rep",
          {"nsys", "profile", "--trace=cuda,nvtx", "--sample=none", "--cpuctxsw=none", "--output", report}};
}

// It replays each kernel dozens of times, so it gets only each candidate's first run.
Tool nsight_compute(const fs::path& report, const fs::path& sources, const FileSet& files) {
  for (const auto& [path, text] : files) {
    fs::create_directories((sources / path).parent_path());
    write_file(sources / path, text);
  }
  return {"Nsight Compute",
          ".ncu-rep",
          {"ncu", "--target-processes", "all", "--set", "full", "--clock-control", "none", "--nvtx",
           "--nvtx-include", std::string(first_runs_range) + "/", "--import-source", "yes",
           "--source-folders", sources, "--export", report},
          {"--line-info", "--timeout", "3600"}};
}

// The user's own words, less the flags that only `profile` takes.
Words bench_arguments(const Words& given) {
  Words kept;
  for (auto word = given.begin(); word != given.end(); ++word) {
    if (*word == "--output") {
      ++word;
    } else if (*word != "--ncu" && !word->starts_with("--output=")) {
      kept.push_back(*word);
    }
  }
  return kept;
}

// A profiler is slow to start, and buries the message of a program that fails under it.
void check_input(const Options& options) {
  read_sources(options.sources, options.reading);
  Database::open_for_reading(options.db);
  if (options.ncu && options.device == "host") {
    throw InputError("Nsight Compute profiles GPU kernels only. Leave out --ncu, or --device host.");
  }
  const fs::path folder = fs::path(options.output).parent_path();
  if (!folder.empty() && !fs::is_directory(folder)) {
    throw InputError(fmt::format("cannot write {}: there is no folder {}. Make it first.", options.output,
                                 folder.string()));
  }
}

int run_under(const Tool& tool, const Options& options) {
  Words command = tool.command;
  for (const Words& part :
       {Words{own_executable(), "bench", "--all"}, tool.bench_flags, bench_arguments(options.arguments)}) {
    command.insert(command.end(), part.begin(), part.end());
  }
  try {
    return run_attached(command);
  } catch (const InputError& error) {
    throw InputError(
        fmt::format("{} It is part of {}, which comes with NVIDIA's CUDA toolkit (look in its bin folder).",
                    error.what(), tool.name));
  }
}

}  // namespace

int profile_command(const Options& options) {
  const Catalog catalog = checked_catalog_of(options);
  check_input(options);
  // The tool writes here, so that a failed capture leaves an earlier report as it was.
  const TemporaryFolder scratch;
  const fs::path stem = scratch.path() / "report";
  const Tool tool =
      options.ncu ? nsight_compute(stem, scratch.path() / "sources", catalog.files()) : nsight_systems(stem);
  const int status = run_under(tool, options);

  const fs::path report = stem.string() + tool.extension;
  if (status == 2) return 2;  // `bench` has named the bad input
  if (!fs::exists(report)) {
    throw Error(fmt::format("{} ended with status {} and wrote no report. Its messages above say why.",
                            tool.name, status));
  }
  std::string output = options.output.empty() ? "convtune" : options.output;
  if (!output.ends_with(tool.extension)) output += tool.extension;
  write_output(output, read_file(report));
  print_stderr("Wrote {}. Open it in {}.\n", output, tool.name);
  return status == 0 ? 0 : 1;
}

}  // namespace convtune::cli
