#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "db/results/records.h"
#include "formats/sources.h"

namespace convtune::cli {

// Every flag of every command, as parsed. main.cpp says which command takes which.
struct Options {
  std::vector<std::string> sources;  // also the positional files or spec of commands that take no SOURCE
  std::string db;
  std::string device = "cuda";
  std::string format = "table";
  std::string gpu;
  std::string cache = "cold";
  std::string output;
  bool all = false;
  bool thorough = false;
  bool ncu = false;
  bool line_info = false;
  bool rebuild = false;
  bool sustained = false;

  SourceOptions reading;
  std::vector<std::string> kernels;  // the user's own files

  // Narrowing the candidates
  std::string variant;
  std::string config;
  std::optional<std::int64_t> max_candidates;
  std::optional<std::int64_t> losers;
  std::optional<std::int64_t> max_workspace;
  bool deterministic = false;
  bool strict_nan = false;
  bool size_generic = false;

  // tune
  std::optional<double> budget_seconds;
  double timeout_seconds = 60;
  bool exhaustive = false;
  bool retune = false;
  std::string shard;
  std::uint64_t seed = 0;
  int jobs = 0;
  int idle_processes = 0;

  // run
  std::map<std::string, std::string> tensor_files;  // by the tensor's name; empty if not given
  std::vector<std::string> named_tensors;           // NAME=FILE
  std::string weight_layout = "kcrs";

  // query, report and compare
  std::string workload, name;
  double threshold_percent = 5;

  // profile
  std::vector<std::string> arguments;  // as typed, after the command's name

  // compile
  int arch = 90;
};

// Throws InputError for a malformed --config.
inline Restrictions restrictions_of(const Options& options) {
  return {.max_workspace_bytes = options.max_workspace,
          .deterministic = options.deterministic,
          .variant_glob = options.variant,
          .config = parse_config(options.config),
          .training = options.reading.training};
}

}  // namespace convtune::cli
