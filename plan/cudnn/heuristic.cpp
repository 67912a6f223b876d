#include "plan/cudnn/heuristic.h"

#include <array>

#include "plan/cudnn/engine.h"
#include "plan/cudnn/graph.h"
#include "plan/per_context.h"

namespace convtune::cudnn {
namespace {

// Mode B is left out: it takes far longer than A to answer.
constexpr std::array modes{CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK};

std::vector<Descriptor> ask(const Descriptor& graph, cudnnBackendHeurMode_t mode) {
  Descriptor heuristic(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
  heuristic.set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph)
      .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, mode);
  if (!heuristic.try_finalize()) return {};
  return heuristic.parts(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR,
                         heuristic.part_count(CUDNN_ATTR_ENGINEHEUR_RESULTS));
}

}  // namespace

struct Heuristic::State {
  Problem problem;
  Handles::Loan handle;
  Descriptor graph;
  std::size_t modes_asked = 0;
  std::vector<Descriptor> results;  // of the last mode asked
  std::size_t results_read = 0;

  bool qualifies(const EngineConfig& config) const {
    const std::optional<Engine> engine = Engine::find(graph, config.engine);
    if (!engine || engine->compiles() || !engine->is_precise_enough(problem)) return false;
    const Numerics numerics = engine->numerics(problem);
    const bool may_overflow = numerics.partial_roundoff > 0 && problem.output().type == DType::f16;
    return numerics.normwise_error == 0 && !may_overflow && can_be_captured(config);
  }
};

Heuristic::Heuristic(const Convolution& convolution, const Device& device) {
  const Handles::Loan handle = per_context<Handles>(device).borrow();
  state_ = std::make_unique<State>(State{convolution.problem, handle, make_graph(convolution, handle.get())});
}

Heuristic::~Heuristic() = default;

std::optional<EngineConfig> Heuristic::next() {
  State& state = *state_;
  while (true) {
    while (state.results_read < state.results.size()) {
      EngineConfig config = read_config(state.results[state.results_read++]);
      if (state.qualifies(config)) return config;
    }
    if (state.modes_asked == modes.size()) return std::nullopt;
    state.results = ask(state.graph, modes[state.modes_asked++]);
    state.results_read = 0;
  }
}

}  // namespace convtune::cudnn
