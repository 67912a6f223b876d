#include <benchmark/benchmark.h>
#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <cstdlib>

#include "base/error.h"
#include "device/open_device.h"
#include "formats/sources.h"
#include "gbench/session.h"

namespace convtune::gbench {
namespace {

constexpr std::string_view usage =
    "Usage: convtune_bench [SOURCE...] [--db FILE] [--device cuda|cuda:N|host] [--cache cold|hot]\n"
    "                      [--kernel NAME.cu]... [FLAGS]\n"
    "One benchmark, WORKLOAD/LAYER/VARIANT, for each layer and each variant that supports it.\n"
    "With no SOURCE: every built-in suite, and the host's costs under dispatcher/ and database/.\n"
    "FLAGS are Google Benchmark's:\n";

void print_help() {
  fmt::print("{}", usage);
  benchmark::PrintDefaultHelp();
}

// One that --db names must exist; the default need not.
std::optional<Database> open_database(const std::string& named) {
  if (!named.empty()) return Database::open_for_reading(named);
  const char* variable = std::getenv("CONVTUNE_DB");
  const std::filesystem::path path = variable != nullptr && *variable != 0 ? variable : "convtune.db";
  if (!std::filesystem::exists(path)) return std::nullopt;
  return Database::open_for_reading(path);
}

// The arguments are those that Google Benchmark left.
int run(int count, char** arguments) {
  std::vector<std::string> sources, kernels;
  std::string db, device = "cuda", cache = "cold";
  CLI::App app;
  app.add_option("SOURCE", sources);
  app.add_option("--kernel", kernels)->allow_extra_args(false);
  app.add_option("--db", db);
  app.add_option("--device", device);
  app.add_option("--cache", cache)->check(CLI::IsMember({"cold", "hot"}));
  try {
    app.parse(count, arguments);
  } catch (const CLI::ParseError& error) {
    throw InputError(fmt::format("{}. See --help.", error.what()));
  }

  const bool everything = sources.empty();
  if (everything) sources = suite_names();
  const std::vector<Workload> workloads = read_sources(sources);

  Session session{.device_name = device,
                  .cache = from_name<Cache>(cache).value(),
                  .database = open_database(db),
                  .catalog = Catalog(kernels)};
  session.device = open_device(device);
  session.device->bind_thread();
  benchmark::AddCustomContext("device", session.device->info().name);
  benchmark::AddCustomContext("cache", cache);

  register_layer_benchmarks(session, workloads);
  if (everything) register_dispatcher_benchmarks(session);
  const std::size_t matched = benchmark::RunSpecifiedBenchmarks();
  benchmark::ClearRegisteredBenchmarks();  // they hold buffers and a timer, which must go before the device
  benchmark::Shutdown();
  return matched == 0 ? 2 : session.failed ? 1 : 0;
}

}  // namespace

void report_errors(Session& session, benchmark::State& state, const std::function<void()>& body) {
  try {
    body();
  } catch (const Error& error) {
    session.failed = true;
    state.SkipWithError(session.catalog.with_paths(error.what()).c_str());
  }
}

}  // namespace convtune::gbench

int main(int argc, char** argv) {
  // The default of half a second counts device time only: for a 2 us kernel, a quarter of a million cache
  // flushes. A flag of the user's comes later, and wins.
  std::string min_time = "--benchmark_min_time=0.001";
  std::vector<char*> arguments(argv, argv + argc);
  arguments.insert(arguments.begin() + 1, min_time.data());
  int count = argc + 1;
  arguments.push_back(nullptr);
  benchmark::Initialize(&count, arguments.data(), convtune::gbench::print_help);
  try {
    return convtune::gbench::run(count, arguments.data());
  } catch (const convtune::Error& error) {
    fmt::print(stderr, "convtune_bench: {}\n", error.what());
    return dynamic_cast<const convtune::InputError*>(&error) != nullptr ? 2 : 1;
  }
}
