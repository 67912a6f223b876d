// What the dispatcher and the database cost on the host.

#include <benchmark/benchmark.h>
#include <fmt/format.h>

#include <chrono>
#include <map>

#include "base/files.h"
#include "base/hash.h"
#include "convtune/dispatcher.h"
#include "gbench/session.h"
#include "ops/spec.h"
#include "plan/execution/executable.h"
#include "variants/registry.h"

namespace convtune::gbench {
namespace {

constexpr int trials_per_layer = 100;
constexpr double min_seconds = 0.25;

// The first is so small that the device keeps up with any rate of launches.
std::string layer_spec(int index) {
  return to_spec(parse_spec(fmt::format("bias_act c={} in=1 bias=1", 4 + index)));
}

// Made-up results, each database built when first needed. Only the first layer's Plan is its own.
class SampleDatabases {
 public:
  explicit SampleDatabases(Session& session) : session_(session) {}

  const Plan& plan() {
    if (!plan_) {
      const Variant& variant = find_variant("naive");
      const Target target{parse_spec(layer_spec(0)), session_.device->info()};
      Plan plan = variant.plan(target, variant.configs(target, session_.device.get()).configs.at(0));
      compile_modules(plan, builtin_kernel_files());
      plan_ = std::move(plan);
    }
    return *plan_;
  }

  std::filesystem::path with_layers(int layers) {
    if (!folder_) folder_.emplace();
    std::filesystem::path path = folder_->path() / fmt::format("{}.db", layers);
    if (!std::filesystem::exists(path)) fill(Database::open_for_writing(path), layers);
    return path;
  }

  Dispatcher open(const std::filesystem::path& path) const {
    return Dispatcher(path, {.device = session_.device_name, .host_kernel_files = &builtin_kernel_files()});
  }

 private:
  void fill(Database database, int layers) {
    const std::string bytes = serialize(plan());
    const std::string plan_hash = content_hash(bytes);
    int64_t count = 0;
    for (int layer = 0; layer < layers; ++layer) {
      Database::Conclusion conclusion{.key = {layer_spec(layer), session_.gpu()}, .plans = {bytes}};
      for (int i = 0; i < trials_per_layer; ++i) {
        conclusion.finalists.push_back({.id = fmt::format("{:032x}", ++count),  // in order: quicker to insert
                                        .key = conclusion.key,
                                        .variant = "naive",
                                        .config = {{"trial", int64_t{i}}},
                                        .hash = fmt::format("{:032x}", i),
                                        .timer = "host",
                                        .time_us = 1.0 + i,
                                        .samples = 1,
                                        .plan_hash = plan_hash,
                                        .created_us = count});
      }
      database.conclude(conclusion);
    }
  }

  Session& session_;
  std::optional<Plan> plan_;
  std::optional<TemporaryFolder> folder_;
};

// Host time per launch, over a burst too short to fill the device's queue.
template <class Launch>
double seconds_per_launch(Device& device, const Launch& launch) {
  constexpr int burst = 32;
  Stream stream = device.stream();
  device.synchronize(stream);
  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < burst; ++i) launch(stream);
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / burst;
}

// The two take turns, because their difference is smaller than the drift between two benchmarks.
void run_handle(benchmark::State& state, Session& session, SampleDatabases& databases) {
  Device& device = *session.device;
  const Handle handle = databases.open(databases.with_layers(1)).resolve(layer_spec(0));
  const Buffer input = device.allocate(256);
  const Buffer output = device.allocate(256);
  device.fill(input.get(), 0, 256, device.stream());
  const Operands operands{
      .input = input.get(), .bias = reinterpret_cast<const float*>(input.get()), .output = output.get()};

  // The Plan's one kernel, launched as the handle does, with nothing between the caller and the device.
  const Plan& plan = databases.plan();
  const auto& step = std::get<KernelStep>(plan.steps.at(0));
  const std::unique_ptr<Module> module = device.load(plan.modules.at(step.module).binary);
  const Kernel& kernel = module->kernel(step.entry);
  const LaunchShape shape =
      launch_shape(step, extent_values(parse_spec(plan.spec)), device.info().shared_bytes_per_block);
  const KernelArgs args{.input = operands.input, .bias = operands.bias, .output = operands.output};

  double bare_seconds = 0;
  double handle_seconds = 0;
  while (state.KeepRunning()) {
    bare_seconds += seconds_per_launch(device, [&](Stream stream) { kernel.launch(shape, &args, stream); });
    const double seconds = seconds_per_launch(device, [&](Stream stream) { handle.run(operands, stream); });
    handle_seconds += seconds;
    state.SetIterationTime(seconds);
  }
  device.synchronize(device.stream());
  state.counters["bare_launch_ns"] = {1e9 * bare_seconds, benchmark::Counter::kAvgIterations};
  state.counters["overhead_ns"] = {1e9 * (handle_seconds - bare_seconds), benchmark::Counter::kAvgIterations};
}

void resolve_known(benchmark::State& state, Session& /*session*/, SampleDatabases& databases) {
  const Dispatcher dispatcher = databases.open(databases.with_layers(1));
  const std::string spec = dispatcher.resolve(layer_spec(0)).spec();
  while (state.KeepRunning()) benchmark::DoNotOptimize(dispatcher.resolve(spec));
}

// As a program starts: opening, and then the first layer, since opening alone reads next to nothing.
void open_and_resolve(benchmark::State& state, Session& /*session*/, SampleDatabases& databases) {
  const std::filesystem::path path = databases.with_layers(static_cast<int>(state.range(0)));
  const std::string spec = layer_spec(0);
  while (state.KeepRunning()) benchmark::DoNotOptimize(databases.open(path).resolve(spec));
}

void query_one_layer(benchmark::State& state, Session& session, SampleDatabases& databases) {
  const auto layers = static_cast<int>(state.range(0));
  const std::filesystem::path path = databases.with_layers(layers);
  const std::string spec = layer_spec(layers / 2);
  while (state.KeepRunning()) {
    const Database database = Database::open_for_reading(path);
    const TuningKey key{spec, database.gpus().at(0)};
    if (key.gpu != session.gpu() || database.ranking(key).size() != trials_per_layer) {
      throw Error("the query did not find the trials that were stored");
    }
    benchmark::DoNotOptimize(database.trials(key));
    benchmark::DoNotOptimize(database.floor_us(key));
  }
}

}  // namespace

void register_dispatcher_benchmarks(Session& session) {
  const auto databases = std::make_shared<SampleDatabases>(session);
  const auto add = [&](const char* name, auto body) {
    return benchmark::RegisterBenchmark(name, [&session, databases, body](benchmark::State& state) {
      report_errors(session, state, [&] { body(state, session, *databases); });
    });
  };
  add("dispatcher/run_handle", run_handle)->UseManualTime()->MinTime(min_seconds / 50);
  add("dispatcher/resolve_known", resolve_known)->MinTime(min_seconds);
  for (auto* benchmark : {add("dispatcher/open_and_resolve", open_and_resolve),
                          add("database/query_one_layer", query_one_layer)}) {
    benchmark->ArgName("layers")
        ->Arg(1000)
        ->Arg(10000)
        ->MinTime(min_seconds)
        ->UseRealTime()
        ->Unit(benchmark::kMicrosecond);
  }
}

}  // namespace convtune::gbench
