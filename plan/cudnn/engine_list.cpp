// Asks cuDNN for everything that it has for a graph, or for what it would run by itself.
#include <set>
#include <utility>

#include "plan/cudnn/engine.h"
#include "plan/cudnn/graph.h"
#include "plan/per_context.h"

namespace convtune::cudnn {
namespace {

constexpr std::size_t most_varied_engines = 8;
// How far a knob is turned each way. Merely checking a config of a compiled engine takes milliseconds, so
// only the leading one of those is varied, and by little.
constexpr int64_t knob_steps = 32;
constexpr int64_t compiled_steps = 4;

// FFT engines take the groups one by one. From this many on they are far behind, and can take seconds a run.
constexpr int64_t too_many_groups_for_fft = 32;

// The direct engine that cuDNN compiles for each shape unrolls the channels of a group, which can take 20 s.
// From this many on, in 16 bits, it is far behind the tensor cores.
constexpr int64_t too_many_channels_to_unroll = 32;

bool is_costly_and_hopeless(const Engine& engine, const Problem& p) {
  return p.op == Op::conv && !p.has_epilogue() && size_of(p.input().type) == 2 &&
         p.c / p.groups >= too_many_channels_to_unroll && engine.compiles() && !engine.uses_tensor_cores();
}

// The same layer with a filter of 3.
Convolution widened(Convolution convolution) {
  Problem& p = convolution.problem;
  for (int a = 3 - p.rank; a < 3; ++a) {
    p.axes[a].filter = 3;
    ++p.axes[a].pad;
    ++p.axes[a].pad_after;
  }
  return convolution;
}

std::map<int64_t, Engine> usable_engines(const Convolution& convolution, const Descriptor& graph,
                                         cudnnHandle_t handle) {
  const Problem& p = convolution.problem;
  // On a filter of 1 an FFT gains nothing, and cuDNN omits its note. A wider filter shows which engines these
  // are.
  const bool avoid_fft = p.taps() == 1 || p.groups >= too_many_groups_for_fft;
  const Descriptor noted = p.taps() == 1 ? make_graph(widened(convolution), handle) : graph;
  const int64_t noted_count = noted.integer(CUDNN_ATTR_OPERATIONGRAPH_ENGINE_GLOBAL_COUNT);
  const auto is_fft = [&](int64_t index) {
    const std::optional<Engine> engine = index < noted_count ? Engine::find(noted, index) : std::nullopt;
    return engine && engine->is_fft();
  };

  std::map<int64_t, Engine> engines;
  const int64_t count = graph.integer(CUDNN_ATTR_OPERATIONGRAPH_ENGINE_GLOBAL_COUNT);
  for (int64_t index = 0; index < count; ++index) {
    const std::optional<Engine> engine = Engine::find(graph, index);
    if (!engine || !engine->is_precise_enough(p) || is_costly_and_hopeless(*engine, p)) continue;
    if (!avoid_fft || !is_fft(index)) engines.emplace(index, *engine);
  }
  return engines;
}

std::vector<Descriptor> ask_heuristic(const Descriptor& graph, cudnnBackendHeurMode_t mode) {
  Descriptor heuristic(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
  heuristic.set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph)
      .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, mode);
  if (!heuristic.try_finalize()) return {};
  return heuristic.parts(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
}

bool may_run_unverified(const Engine& engine, const Problem& p) {
  if (engine.compiles() || !engine.is_precise_enough(p)) return false;
  const Numerics numerics = engine.numerics(p);
  const bool may_overflow = numerics.partial_roundoff > 0 && p.output().type == DType::f16;
  return numerics.normwise_error == 0 && !may_overflow;
}

class Survey {
 public:
  Survey(const Convolution& convolution, cudnnHandle_t handle)
      : graph_(make_graph(convolution, handle)), engines_(usable_engines(convolution, graph_, handle)) {}

  EngineList run() && {
    for (const auto mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_B, CUDNN_HEUR_MODE_FALLBACK}) {
      for (const Descriptor& result : ask_heuristic(graph_, mode)) rank(read_config(result));
    }
    add_omitted_engines();
    vary_leading_engines();
    return std::move(list_);
  }

 private:
  bool is_new_and_legal(const EngineConfig& config) {
    const auto engine = engines_.find(config.engine);
    return engine != engines_.end() && can_be_captured(config) && seen_.insert(config).second &&
           engine->second.with_knobs(config.knobs).try_finalize();
  }

  bool rank(const EngineConfig& config) {
    if (!is_new_and_legal(config)) return false;
    list_.ranked.push_back({config, engines_.at(config.engine).compiles()});
    if (ranked_engines_.insert(config.engine).second) best_of_each_.push_back(config);
    return true;
  }

  // With its knobs at their defaults, or else at their least values.
  void add_omitted_engines() {
    for (const auto& [index, engine] : engines_) {
      EngineConfig config{.engine = index};
      if (ranked_engines_.contains(index) || rank(config)) continue;
      for (const KnobRange& knob : engine.knobs()) config.knobs[knob.name] = knob.least;
      rank(config);
    }
  }

  void vary_leading_engines() {
    best_of_each_.resize(std::min(best_of_each_.size(), most_varied_engines));
    bool varied_compiled = false;
    for (const EngineConfig& best : best_of_each_) {
      const Engine& engine = engines_.at(best.engine);
      if (engine.is_fft()) continue;  // its knob gains little, and one value is a thousand times slower
      if (engine.compiles() && std::exchange(varied_compiled, true)) continue;
      for (const KnobRange& knob : engine.knobs())
        vary(best, knob, engine.compiles() ? compiled_steps : knob_steps);
    }
  }

  // The nearest values first.
  void vary(EngineConfig config, const KnobRange& knob, int64_t steps) {
    const int64_t centre = config.knobs.contains(knob.name) ? config.knobs[knob.name] : knob.least;
    for (int64_t distance = 0; distance <= steps * knob.step; distance += knob.step) {
      for (const int64_t value : {centre + distance, centre - distance}) {
        if (value < knob.least || value > knob.most) continue;
        config.knobs[knob.name] = value;
        if (is_new_and_legal(config)) list_.variations.push_back(config);
      }
    }
  }

  Descriptor graph_;
  std::map<int64_t, Engine> engines_;
  std::set<EngineConfig> seen_;
  std::set<int64_t> ranked_engines_;
  std::vector<EngineConfig> best_of_each_;
  EngineList list_;
};

}  // namespace

EngineList list_engines(const Convolution& convolution, const Device& device) {
  const Handles::Loan handle = per_context<Handles>(device).borrow();
  return Survey(convolution, handle.get()).run();
}

void offer_heuristic_choices(const Convolution& convolution, const Device& device,
                             const std::function<bool(const EngineConfig&)>& accepts) {
  const Handles::Loan handle = per_context<Handles>(device).borrow();
  const Descriptor graph = make_graph(convolution, handle.get());
  // Mode B is left out: it takes far longer than A to answer.
  for (const auto mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
    for (const Descriptor& result : ask_heuristic(graph, mode)) {
      const EngineConfig config = read_config(result);
      const std::optional<Engine> engine = Engine::find(graph, config.engine);
      if (engine && may_run_unverified(*engine, convolution.problem) && can_be_captured(config) &&
          accepts(config))
        return;
    }
  }
}

}  // namespace convtune::cudnn
