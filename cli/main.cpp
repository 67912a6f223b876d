#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <cmath>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "base/error.h"
#include "base/print_stderr.h"
#include "base/text.h"
#include "base/version.h"
#include "cli/commands/commands.h"
#include "cli/options/output_file.h"
#include "cli/options/tensor_files.h"
#include "device/cuda/cuda_device.h"
#include "ops/spec.h"
#include "tuner/worker/tuning_device.h"

namespace convtune::cli {
namespace {

CLI::Validator whole_number_from(std::int64_t least) {
  return {[least](const std::string& text) {
            const auto number = parse_integer(text);
            return number && *number >= least
                       ? ""
                       : fmt::format("'{}' is not a whole number of at least {}", text, least);
          },
          ""};
}

CLI::Validator positive(const char* unit) {
  return {[unit](const std::string& text) {
            char* end = nullptr;
            const double number = std::strtod(text.c_str(), &end);
            return *end == 0 && number > 0 && std::isfinite(number)
                       ? ""
                       : fmt::format("'{}' is not a positive number of {}", text, unit);
          },
          ""};
}

CLI::Validator one_of(const std::vector<std::string>& words) { return CLI::IsMember(words).description(""); }

CLI::Validator device_name() {
  return {[](const std::string& text) {
            const bool known = cuda_ordinal(text) || text == "all" || text == "host";
            return known ? "" : fmt::format("unknown device '{}'. Use cuda, cuda:N, all or host", text);
          },
          ""};
}

// Declares the commands. Each group of flags is written once, and commands name the groups that they take.
class Commands {
 public:
  Commands(CLI::App& app, Options& options) : app_(app), o_(options) {}

  Commands& add(const std::string& name, const std::string& description, int (*run)(const Options&),
                CLI::App* parent = nullptr) {
    command_ = (parent != nullptr ? parent : &app_)->add_subcommand(name, description);
    command_->callback([this, run] { chosen_ = run; });
    return *this;
  }
  int run_chosen() const { return chosen_(o_); }

  Commands& hidden() {
    command_->group("");
    return *this;
  }

  template <class T>
  Commands& option(const std::string& name, T& value, const std::string& type, const std::string& description,
                   const CLI::Validator& check = {}) {
    command_->add_option(name, value, description)->type_name(type)->check(check);
    return *this;
  }

  // A flag that may be repeated, and takes one value each time.
  template <class T>
  Commands& list(const std::string& name, std::vector<T>& values, const std::string& type,
                 const std::string& description, char delimiter = 0, const CLI::Validator& check = {}) {
    command_->add_option(name, values, description)
        ->type_name(type)
        ->allow_extra_args(false)
        ->delimiter(delimiter)
        ->check(check);
    return *this;
  }

  Commands& flag(const std::string& name, bool& value, const std::string& description) {
    command_->add_flag(name, value, description);
    return *this;
  }

  // `most` is -1 for any number.
  Commands& positional(const std::string& name, const std::string& description, int least, int most) {
    command_->add_option(name, o_.sources, description)
        ->type_name("")
        ->expected(std::max(least, 1), most)
        ->required(least > 0);
    return *this;
  }

  Commands& sources(bool required) {
    return positional("SOURCE", "A workload file, a built-in suite, or a quoted spec", required ? 1 : 0, -1)
        .list("--batch", o_.reading.batches, "N,...", "Use these batch sizes", ',', whole_number_from(1))
        .list("--dtype", o_.reading.dtypes, "TYPE,...", "Use these types", ',')
        .list("--layout", o_.reading.layouts, "LAYOUT,...", "Use these layouts", ',')
        .list("--shape", o_.reading.shapes, "NAME=1x3x224x224", "The shape of a model's input")
        .list("--dim", o_.reading.dims, "NAME=N,...", "Values of a model's symbolic dimension")
        .flag("--training", o_.reading.training,
              "Add the gradients of each conv and deconv, and rank with the packing of weights")
        .flag("--chains", o_.reading.chains, "Join an ONNX model's thin layers into chains")
        .option("--op", o_.reading.op, "OP",
                "The op of benchdnn shapes; for stored layers, the only op to show");
  }

  Commands& step_operands() {
    for (const StageStep& step : steps_with_operands()) {
      const std::string name = operand_name(step);
      option(flag_of(name), o_.tensor_files[name], "FILE.npy", "For " + to_spec(step));
    }
    for (const std::string_view key : enum_names(QuantKey{})) {
      const std::string name(key);
      option(flag_of(name), o_.tensor_files[name], "FILE.npy", "For the key " + name);
    }
    return *this;
  }

  Commands& database() {
    return option("--db", o_.db, "FILE", "The database [$CONVTUNE_DB, or convtune.db]");
  }
  Commands& device() {
    return option("--device", o_.device, "DEVICE", "cuda, cuda:N, all or host [cuda]", device_name());
  }
  Commands& gpu() { return option("--gpu", o_.gpu, "NAME", "The GPU model, if the database holds several"); }
  Commands& cache() {
    return option("--cache", o_.cache, "cold|hot", "The state of L2 before each sample [cold]",
                  one_of({"cold", "hot"}));
  }
  Commands& format() {
    return option("--format", o_.format, "table|json|csv", "How to print results [table]",
                  one_of({"table", "json", "csv"}));
  }

  Commands& narrowing() {
    return option("--variant", o_.variant, "GLOB", "Only these variants")
        .option("--config", o_.config, "KEY=VALUE,...", "Only configs with these values");
  }

  Commands& kernels(const std::string& description = "Your own kernel, as the variant user.NAME") {
    return list("--kernel", o_.kernels, "NAME.cu", description);
  }
  Commands& kernels_to_judge() { return kernels("Your own kernel, to tell which of its results are stale"); }

  Commands& limit() {
    return option("--max-candidates", o_.max_candidates, "N",
                  "At most so many for each layer; `tune` takes the most promising", whole_number_from(1));
  }

  Commands& restrictions() {
    return option("--max-workspace", o_.max_workspace, "BYTES", "Only Plans that need no more",
                  whole_number_from(0))
        .flag("--deterministic", o_.deterministic, "Only Plans whose results never vary")
        .flag("--strict-nan", o_.strict_nan,
              "For `run`: no unverified or flawed kernel. No winner spreads an Inf or NaN");
  }

  Commands& stored_layers() {
    return option("--workload", o_.workload, "GLOB", "Only the layers of these workloads")
        .option("--name", o_.name, "GLOB", "Only the layers with these names")
        .gpu()
        .cache()
        .narrowing()
        .restrictions();
  }

  Commands& output(const std::string& name, const std::string& description) {
    command_->add_option(name, o_.output, description)->type_name(name[0] == '-' ? "FILE" : "")->required();
    return *this;
  }

  Commands& processes() {
    return option("--jobs", o_.jobs, "N", "Compiling processes [one per core]", whole_number_from(1))
        .option("--timeout", o_.timeout_seconds, "SECONDS", "When a candidate counts as hung [60]",
                positive("seconds"));
  }

  Commands& idle_processes() {
    return option("--idle-processes", o_.idle_processes, "N",
                  "Other processes that hold the GPU but run nothing [0]", whole_number_from(0));
  }

 private:
  CLI::App& app_;
  Options& o_;
  CLI::App* command_ = nullptr;
  int (*chosen_)(const Options&) = nullptr;
};

// clang-format off
void declare_kernel_commands(Commands& commands, Options& o) {
  commands.add("tune", "Tune the layers that the database lacks, and print the winners", tune_command)
      .sources(false).database().device().cache().format().kernels().narrowing().limit().restrictions().processes()
      .option("--budget", o.budget_seconds, "SECONDS", "Search each layer for this long", positive("seconds"))
      .idle_processes()
      .flag("--exhaustive", o.exhaustive, "Try all the configs that a variant lists: of ours, 2,000 at most")
      .flag("--thorough", o.thorough, "Search every variant, and cuDNN too where it is predicted to lose")
      .flag("--retune", o.retune, "Measure again what is already tuned")
      .option("--shard", o.shard, "I/N", "Only the I-th of N parts of the layers, counting from 0")
      .option("--seed", o.seed, "N", "Breaks ties in the order of the search [0]", whole_number_from(0));
  commands.add("tune-on-demand", "Tune the specs that come on standard input", tune_on_demand_command).hidden()
      .database().device().cache().kernels().narrowing().limit().restrictions().processes().idle_processes();
  commands.add("bench", "Time the stored winners afresh, beside cuDNN and the floor", bench_command)
      .sources(true).database().device().cache().format().kernels().narrowing().restrictions().processes()
      .idle_processes()
      .flag("--all", o.all, "Each variant's best too")
      .flag("--rebuild", o.rebuild, "Beside each stale result, its config as it would be built today")
      .flag("--sustained", o.sustained, "Time every layer under its own load, not only the heavy ones")
      .flag("--line-info", o.line_info, "Compile the kernels again with source lines, for a profiler");
  commands.add("profile", "Run `bench --all` under Nsight Systems or Nsight Compute", profile_command)
      .sources(true).database().device().cache().kernels().narrowing().restrictions()
      .flag("--ncu", o.ncu, "Use Nsight Compute")
      .option("--output", o.output, "FILE", "The report [convtune.nsys-rep or convtune.ncu-rep]");
  commands.add("verify", "Check candidates against the reference, without timing them", verify_command)
      .sources(true).database().device().format().kernels().narrowing().limit().processes()
      .flag("--size-generic", o.size_generic, "Check the size-generic Plans, at several sizes");
  commands.add("variants", "List the variants; for a spec, their configs and predicted times", variants_command)
      .positional("SPEC", "A quoted spec", 0, 1).database().device().format().kernels().narrowing()
      .option("--gpu", o.gpu, "NAME", "Predict for this card, such as H100, which need not be present")
      .flag("--all", o.all, "Print every config, in the predicted order");
  commands.add("compile", "Compile some candidates for a card that need not be present", compile_command)
      .sources(true).format().kernels().narrowing().limit()
      .option("--arch", o.arch, "N", "The compute capability, such as 80 or 120 [90]")
      .option("--output", o.output, "FOLDER", "Keep each kernel's cubin, constants and sources here")
      .flag("--size-generic", o.size_generic, "Compile the size-generic kernels");
}

void declare_database_commands(Commands& commands, Options& o, CLI::App& app) {
  commands.add("query", "Print the stored winners; needs no GPU", query_command)
      .sources(false).database().format().kernels_to_judge().stored_layers()
      .flag("--all", o.all, "Print every trial");
  commands.add("report", "Write the stored results as one self-contained page", report_command)
      .sources(false).database().kernels_to_judge().stored_layers().output("--output", "The HTML file to write");
  commands.add("compare", "Show changes beyond the noise; exit 1 on a regression", compare_command)
      .positional("FILE", "The old database and the new one", 2, 2)
      .format().gpu().cache().narrowing().restrictions()
      .option("--threshold", o.threshold_percent, "PERCENT", "The least change that counts [5]", positive("percent"))
      .flag("--all", o.all, "List the unchanged layers too");

  CLI::App* db = app.add_subcommand("db", "Upkeep of the database")->require_subcommand(1);
  db->add_option("--db", o.db, "The database [$CONVTUNE_DB, or convtune.db]")->type_name("FILE");
  commands.add("merge", "Add other databases to this one, all or nothing", db_merge_command, db)
      .positional("FILE", "The databases to add", 1, -1).database();
  commands.add("check", "Look for damage; exit 1 if there is any", db_check_command, db).database();
  commands.add("prune", "Remove stale, replaced and damaged results, and shrink the file", db_prune_command, db)
      .database().kernels_to_judge();
  commands.add("export", "Write a small database of winners only, for shipping", db_export_command, db)
      .output("FILE", "The database to write").sources(false).database().stored_layers()
      .option("--losers", o.losers, "N", "Also keep the times of each layer's N best losers, for reports", whole_number_from(1));
  commands.add("pin", "Make a finalist the winner: the best that matches, whatever is tuned later", db_pin_command, db)
      .positional("SPEC", "A quoted spec", 1, 1).database().gpu().cache().narrowing().restrictions();
  commands.add("unpin", "Let the fastest finalist win again", db_unpin_command, db)
      .positional("SPEC", "A quoted spec", 1, 1).database().gpu().cache();
}

void declare_other_commands(Commands& commands, Options& o) {
  commands.add("import", "Print the layers as a workload file, equal layers merged", import_command)
      .sources(true)
      .option("--output", o.output, "FILE", "Write the workload file here");
  commands.add("run", "Run one layer on .npy files: its winner, or with --variant any candidate", run_command)
      .positional("SPEC", "A quoted spec", 1, 1)
      .option("--input", o.tensor_files["input"], "X.npy", "In the memory order of the layer's layout")
      .option("--output", o.output, "Y.npy", "Where to write the result, as float32 or in its integer type")
      .option("--weight", o.tensor_files["weights"], "W.npy", "For conv and deconv")
      .option("--weight-layout", o.weight_layout, "LAYOUT", "kcrs (PyTorch's), krsc or rsck [kcrs]")
      .option("--gradient", o.tensor_files["gradient"], "DY.npy", "For wgrad")
      .step_operands()
      .list("--tensor", o.named_tensors, "NAME=FILE.npy", "Any tensor by its name, such as a chain's weights_1")
      .database().device().cache().kernels().narrowing().restrictions()
      .flag("--size-generic", o.size_generic, "Run the first matching candidate's size-generic Plan");
  commands.add("doctor", "Show the GPU, driver and libraries, and what is missing", doctor_command)
      .database().device().format();
}
// clang-format on

int run_command_line(int argc, char** argv) {
  CLI::App app("Finds, verifies and stores the fastest GPU kernel for each convolution of a model.",
               "convtune");
  app.set_version_flag("--version", fmt::format("convtune {}", version()));
  app.require_subcommand(0, 1);

  const char* default_db = std::getenv("CONVTUNE_DB");
  Options options{.db = default_db != nullptr && *default_db != 0 ? default_db : "convtune.db"};
  if (argc > 2) options.arguments.assign(argv + 2, argv + argc);
  Commands commands(app, options);
  declare_kernel_commands(commands, options);
  declare_database_commands(commands, options, app);
  declare_other_commands(commands, options);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() == 0) return app.exit(error);
    const auto chosen = app.get_subcommands();
    throw InputError(fmt::format("{}. See `convtune {}--help`.", error.what(),
                                 chosen.empty() ? "" : chosen[0]->get_name() + " "));
  }
  if (app.get_subcommands().empty())
    throw InputError("no command was given. Try `convtune tune fsrcnn`, or see `convtune --help`.");
  if (!app.got_subcommand("db")) check_output(options);  // an export has its own rule
  return commands.run_chosen();
}

int run(int argc, char** argv) {
  std::signal(SIGCHLD, SIG_DFL);  // if the parent ignores it, no child's exit status could be read
  if (argc == 2 && std::string_view(argv[1]) == worker_argument) return serve_worker();
  if (argc == 2 && std::string_view(argv[1]) == compiler_argument) return serve_compilations();
  // For the compilers that this process spawns, which huge pages make about 5% faster.
  setenv("GLIBC_TUNABLES", "glibc.malloc.hugetlb=1", 0);
  const int status = run_command_line(argc, argv);
  if (std::fflush(stdout) != 0)
    throw InputError(fmt::format("cannot write the results: {}.", std::strerror(errno)));
  return status;
}

}  // namespace
}  // namespace convtune::cli

int main(int argc, char** argv) {
  try {
    return convtune::cli::run(argc, argv);
  } catch (const convtune::InputError& error) {
    convtune::print_stderr("error: {}\n", error.what());
    return 2;
  } catch (const std::exception& error) {
    convtune::print_stderr("error: {}\n", error.what());
    return 1;
  }
}
