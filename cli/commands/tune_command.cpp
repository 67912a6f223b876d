#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <filesystem>
#include <set>

#include "base/hash.h"
#include "base/print_stderr.h"
#include "base/terminal_text.h"
#include "base/text.h"
#include "cli/commands/commands.h"
#include "cli/options/output_file.h"
#include "cli/options/stored_layers.h"
#include "cli/options/tuner_options.h"
#include "device/cuda/driver.h"
#include "device/kernel_file.h"
#include "formats/common/unicode.h"
#include "formats/sources.h"
#include "ops/spec.h"
#include "plan/execution/executable.h"
#include "reports/result_output.h"
#include "tuner/candidates/staleness.h"
#include "tuner/chains/chain_sweep.h"
#include "tuner/shard.h"

namespace convtune::cli {
namespace {
namespace fs = std::filesystem;

std::vector<std::unique_ptr<TuningDevice>> open_tuning_devices(const Options& options,
                                                               const Catalog& catalog) {
  const int count = options.device == "all" ? cuda_device_count() : 1;
  std::vector<std::unique_ptr<TuningDevice>> devices;
  for (int i = 0; i < count; ++i) {
    Options own = options;
    if (options.device == "all") own.device = fmt::format("cuda:{}", i);
    own.jobs = std::max(1, (options.jobs > 0 ? options.jobs : usable_cores()) / count);
    try {
      devices.push_back(open_tuning_device(own, catalog, true));
    } catch (const Error& error) {
      // One GPU that is too old, full or broken must not keep the others from working.
      if (devices.empty() && i + 1 == count) throw;
      print_stderr("warning: {} is left out: {}\n", own.device, error.what());
    }
  }
  return devices;
}

// Without this, a sweep that lacks its baselines would look like any other.
void warn_of_missing_libraries(const std::vector<Layer>& layers, const Selection& selection,
                               const TuningDevice& device) {
  if (device.info().is_host() ||
      std::ranges::none_of(layers, [](const Layer& layer) { return layer.problem.multiplies(); }))
    return;
  for (const auto& [library, variant] : {std::pair{"cudnn", "cudnn"}, {"cublaslt", "gemm_reduce"}}) {
    if (std::ranges::count(selection.variants, variant, &Variant::name) == 0) continue;
    try {
      library_version(library);
    } catch (const InputError& error) {
      print_stderr("warning: the candidates that need {} are left out: {}\n", library, error.what());
    }
  }
}

// A stored Plan competes until it is pruned, which the author of an edit does not expect.
void explain_earlier_versions(const std::vector<LayerResult>& results, const Catalog& catalog,
                              const Options& options) {
  std::set<std::string> paths;
  for (const LayerResult& result : results) {
    const KernelFile* file = catalog.file_of(result.trial.variant);
    if (result.stale != true || file == nullptr || !paths.insert(file->path()).second) continue;
    print_stderr(
        "An earlier version of {} still wins where the result is marked stale. Once this version is "
        "tuned there, this drops it: convtune db prune --db {} --kernel {}\n",
        file->path(), shell_word(options.db), shell_word(file->path()));
  }
}

std::string origin_of(const std::string& source, const Options& options) {
  std::error_code error;
  if (!fs::exists(source, error) || fs::is_directory(source, error)) return {};  // a suite or a spec
  const fs::path file = fs::canonical(source, error);
  if (error || !fs::is_regular_file(file)) return random_id();  // a pipe is never the same twice
  // Unlike the other flags that change a file's layers, --op is not in the workload's name.
  return to_name(file.string()) +
         (options.reading.op.empty() ? "" : " --op " + lowercase(options.reading.op));
}

std::vector<Workload> workloads_to_tune(const Options& options) {
  if (!options.sources.empty()) return read_sources(options.sources, options.reading);
  std::vector<Workload> stored;
  if (fs::exists(options.db)) stored = chosen_workloads(Database::open_for_reading(options.db), options);
  if (layers_of(stored).empty()) {
    throw InputError(fmt::format(
        "no SOURCE was given, and {} holds no layer to go on with. Name a workload file, a suite or a spec.",
        printable(options.db)));
  }
  for (Workload& workload : stored) {
    for (Layer& layer : workload.layers) {
      if (layer.name.empty()) layer.name = to_spec(layer.problem);  // as for those that enable() has met
    }
  }
  return stored;
}

// Gives each the name that it has in the database.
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

std::string_view parting_words;

void say_how_to_continue(int signal) {
  [[maybe_unused]] const auto written = write(STDERR_FILENO, parting_words.data(), parting_words.size());
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

void explain_interruptions(bool retune) {
  parting_words =
      retune ? "\nInterrupted. What was measured is stored, and the other layers keep their earlier results. "
               "--retune starts from the first layer that it is given.\n"
             : "\nInterrupted. What was measured is stored, and `tune` continues from there.\n";
  for (const int signal : {SIGINT, SIGTERM}) {
    if (std::signal(signal, say_how_to_continue) == SIG_IGN) std::signal(signal, SIG_IGN);
  }
}

// Returns whether every layer has one.
bool print_winners(const std::vector<Workload>& workloads, const std::vector<TuningDevice*>& devices,
                   const Database& database, const Catalog& catalog, const Options& options) {
  std::vector<LayerResult> results;
  std::vector<Gpu> models;
  bool complete = true;
  for (const TuningDevice* device : devices) {
    if (std::ranges::count(models, gpu_of(device->info())) > 0) continue;
    models.push_back(gpu_of(device->info()));
    for (const Workload& workload : workloads) {
      for (const Layer& layer : workload.layers) {
        auto result = stored_result(database, layer.name, layer.count, device->key_of(layer.problem),
                                    restrictions_of(options));
        if (result) result->stale = is_stale_on(result->trial, catalog, device->info());
        if (result) results.emplace_back(*result).workload = is_bare_spec(workload) ? "" : workload.name;
        if (!result) {
          const bool is_restricted = !database.ranking(device->key_of(layer.problem)).empty();
          print_stderr(
              "{} has no winner{}.\n", printable(layer.name),
              is_restricted ? " that meets --max-workspace, --deterministic, --variant and --config" : "");
        }
        complete = complete && result;
      }
    }
  }
  explain_earlier_versions(results, catalog, options);
  fmt::print("{}", render(results, from_name<Format>(options.format).value(), Rows::winners));
  return complete;
}

}  // namespace

int tune_command(const Options& options) {
  const auto start = std::chrono::steady_clock::now();
  if (options.thorough && options.max_candidates)
    throw InputError("--thorough searches every variant, so it takes no --max-candidates. Give one of them.");
  std::vector<Workload> workloads = workloads_to_tune(options);
  const std::vector<Layer> layers =
      layers_in(options.shard.empty() ? Shard{} : parse_shard(options.shard), layers_of(workloads));
  const TuneOptions tuning{selection_of(options), restrictions_of(options), options.budget_seconds,
                           options.exhaustive,    options.retune,           options.seed,
                           options.thorough};

  // The device comes before the database, so that a machine without a GPU is left with no empty file.
  const auto owned_devices = open_tuning_devices(options, tuning.selection.catalog);
  std::vector<TuningDevice*> devices(owned_devices.size());
  std::ranges::transform(owned_devices, devices.begin(), [](const auto& device) { return device.get(); });
  warn_of_missing_libraries(layers, tuning.selection, *devices[0]);
  warn_of_unused_kernels(tuning.selection, layers, devices[0]->info());
  Database database = Database::open_for_writing(options.db);
  if (!options.sources.empty()) store_workloads(workloads, database, options);

  explain_interruptions(options.retune);
  const SweepSummary summary = sweep_with_cuts(layers, devices, options.db, tuning);
  finish_writing(database, options);
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  for (const auto& [variant, count] : summary.weak_baselines) {
    print_stderr(
        "warning: the limits cut short the search of {} on {} of {} layers, so it may look slower than it "
        "is\n",
        variant, count, summary.measured);
  }
  if (summary.without_baseline > 0) {
    print_stderr(
        "cuDNN is predicted to lose on {} of {} layers, and was left out. `tune --thorough` measures it.\n",
        summary.without_baseline, summary.measured);
  }
  print_stderr("Layers: {} measured ({} trials, {} rejected), {} already tuned, {} skipped, in {:.1f} s.{}\n",
               summary.measured, summary.trials, summary.rejected, summary.already_tuned, summary.skipped,
               elapsed.count(), summary.already_tuned > 0 ? " --retune measures them again." : "");

  std::set<std::string> in_shard;
  for (const Layer& layer : layers) in_shard.insert(to_spec(layer.problem));
  for (Workload& workload : workloads)
    std::erase_if(workload.layers,
                  [&](const Layer& layer) { return !in_shard.contains(to_spec(layer.problem)); });
  const bool all_have_winners =
      print_winners(workloads, devices, database, tuning.selection.catalog, options);
  return all_have_winners && summary.skipped == 0 ? 0 : 1;
}

}  // namespace convtune::cli
