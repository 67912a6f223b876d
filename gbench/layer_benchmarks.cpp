// One benchmark for each layer and variant: verified first, then timed on the device.

#include <benchmark/benchmark.h>
#include <fmt/format.h>

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "device/nvtx.h"
#include "gbench/session.h"
#include "ops/spec.h"
#include "tuner/candidates/staleness.h"
#include "tuner/verify/verifier.h"

namespace convtune::gbench {
namespace {

// Collecting the samples costs far more than a small kernel, so they are taken this many at a time.
constexpr int64_t rounds_per_batch = 64;

struct Pick {
  Plan plan;
  std::string label;
};

Pick pick_config(const Session& session, const Problem& problem, const Variant& variant) {
  if (session.database) {
    const TuningKey key{to_spec(problem), session.gpu(), std::string(name_of(session.cache))};
    auto ranking = session.database->ranking(key, {.variant_glob = variant.name()});
    if (variant.name() == cudnn_variant) {  // a baseline is the fastest, whether or not it may win
      ranking = session.database->finalists(key);
      std::erase_if(ranking, [](const Trial& trial) { return trial.variant != cudnn_variant; });
    }
    // The author of a kernel wants to time the file as it is now.
    std::erase_if(ranking, [&](const Trial& trial) {
      return is_earlier_version(trial, session.catalog, session.device->info());
    });
    if (!ranking.empty()) {
      const auto bytes = session.database->plan(ranking.front().plan_hash);
      if (!bytes) throw BuildError("its stored Plan is missing or damaged. Run `convtune tune --retune`.");
      return {deserialize(*bytes), "stored best " + to_text(ranking.front().config)};
    }
  }
  const Target target{problem, session.device->info()};
  const ConfigList list = variant.configs(target, session.device.get());
  if (list.configs.empty()) throw BuildError("it has no config for this layer");
  Plan plan = variant.plan(target, list.configs.front());
  compile_modules(plan, session.catalog.files());
  return {std::move(plan), "first config " + to_text(list.configs.front())};
}

// Google Benchmark calls a benchmark many times over, and a layer's variants in a row. So this keeps the
// latest layer's data and the latest candidate, and nothing older.
class Fixture {
 public:
  explicit Fixture(Session& session) : session_(session) {}

  void measure(benchmark::State& state, const Layer& layer, const Variant& variant) {
    const NvtxRange range(layer.name + "/" + variant.name());
    mount(layer.problem, variant);
    const Work work = [&](Stream stream) { mounted_->executable.run(mounted_->prepared.bindings, stream); };
    std::vector<double> times_us;
    int64_t unsampled = state.max_iterations;
    while (state.KeepRunning()) {
      if (times_us.empty()) {
        times_us =
            timer_->sample({&work, 1}, static_cast<int>(std::clamp<int64_t>(unsampled, 1, rounds_per_batch)))
                .front();
        if (times_us.empty()) throw DeviceError("the timer returned no sample");
        unsampled -= std::ssize(times_us);
      }
      state.SetIterationTime(times_us.back() * 1e-6);
      times_us.pop_back();
    }
    state.SetBytesProcessed(state.iterations() * compulsory_bytes(layer.problem));
    if (layer.problem.multiplies()) {
      state.counters["flops"] = {flops(layer.problem), benchmark::Counter::kIsIterationInvariantRate};
    }
    state.SetLabel(fmt::format("{} ({} timer)", trim(mounted_->label), timer_->name()));
  }

 private:
  struct Mounted {
    const Variant* variant;
    std::string label;
    Executable executable;
    Verifier::Prepared prepared;
  };

  void mount(const Problem& problem, const Variant& variant) {
    if (mounted_ && mounted_->variant == &variant && problem_ == problem) return;
    mounted_.reset();
    if (!timer_) timer_ = make_timer(*session_.device, session_.cache);
    if (!verifier_ || problem_ != problem) {
      verifier_.emplace(*session_.device, problem);
      problem_ = problem;
    }
    Pick pick = pick_config(session_, problem, variant);
    const Executable executable(std::move(pick.plan), problem, *session_.device, &session_.catalog.files());
    if (const auto fault = verifier_->find_fault(executable))
      throw Error(pick.label + " is wrong: " + *fault);
    mounted_ = Mounted{&variant, pick.label, executable, verifier_->prepare(executable)};
  }

  Session& session_;
  std::unique_ptr<Timer> timer_;
  Problem problem_;
  std::optional<Verifier> verifier_;
  std::optional<Mounted> mounted_;
};

}  // namespace

void register_layer_benchmarks(Session& session, const std::vector<Workload>& workloads) {
  const auto fixture = std::make_shared<Fixture>(session);
  for (const Workload& workload : workloads) {
    for (const Layer& layer : workload.layers) {
      for (const Variant* variant : session.catalog.variants()) {
        if (!variant->supports({layer.problem, session.device->info()})) continue;
        const auto body = [&session, fixture, layer, variant](benchmark::State& state) {
          report_errors(session, state, [&] { fixture->measure(state, layer, *variant); });
        };
        const std::string name = join({workload.name, layer.name, variant->name()}, "/");
        benchmark::RegisterBenchmark(name.c_str(), body)->UseManualTime()->Unit(benchmark::kMicrosecond);
      }
    }
  }
}

}  // namespace convtune::gbench
