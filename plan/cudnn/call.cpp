// A convolution's record, and running it.
#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "ops/spec.h"
#include "plan/cudnn/engine.h"
#include "plan/cudnn/graph.h"
#include "plan/per_context.h"
#include "plan/record.h"

namespace convtune::cudnn {
namespace {

// Padded, so that the engine's own workspace stays aligned.
int64_t prepared_bytes(const Convolution& convolution) {
  const Problem& p = convolution.problem;
  if (convolution.folded_scales) return 2 * vector_bytes(p);
  return convolution.rounded_bias ? round_up(p.k * size_of(p.output().type), workspace_alignment) : 0;
}

class Call final : public LibraryCall {
 public:
  Call(const Convolution& convolution, const EngineConfig& config, Handles& handles)
      : problem_(convolution.problem),
        prepared_bytes_(prepared_bytes(convolution)),
        has_prepared_scale_(convolution.folded_scales),
        handles_(handles) {
    if (!can_be_captured(config)) throw BuildError("cuDNN's use_tex=1 cannot be captured in a CUDA graph");
    const Handles::Loan handle = handles.borrow();
    const std::optional<Engine> engine = Engine::find(make_graph(convolution, handle.get()), config.engine);
    if (!engine || !engine->is_precise_enough(problem_)) {
      throw BuildError(fmt::format("cuDNN's engine {} cannot compute {}", config.engine, to_spec(problem_)));
    }
    plan_.set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, handle.get())
        .set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG,
             engine->with_knobs(config.knobs).finalize("use these knobs"))
        .finalize("build the engine");
    facts = {.record = make_step(convolution, config).record,
             .workspace_bytes = prepared_bytes_ + plan_.integer(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE),
             .numerics = engine->numerics(problem_),
             .deterministic = engine->deterministic()};
  }

  void run(const ViewArgs& args, Stream stream) const override {
    ViewArgs routed = args;
    if (prepared_bytes_ > 0) {
      auto* const prepared = static_cast<std::byte*>(args.workspace);
      if (has_prepared_scale_) routed.operands[static_cast<int>(StepKey::scale)] = prepared;
      routed.operands[static_cast<int>(StepKey::bias)] =
          prepared + (has_prepared_scale_ ? vector_bytes(problem_) : 0);
      routed.workspace = prepared + prepared_bytes_;
    }
    handles_.execute(plan_, make_arguments(problem_, routed), static_cast<cudaStream_t>(stream));
  }

 private:
  Problem problem_;
  int64_t prepared_bytes_;
  bool has_prepared_scale_;
  Handles& handles_;
  Descriptor plan_{CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR};
};

std::pair<Convolution, EngineConfig> from_record(const nlohmann::json& record) {
  return {{.problem = parse_spec(record.at("spec").get<std::string>()),
           .input_layout = named<Layout>(record.at("input_layout")),
           .output_layout = named<Layout>(record.at("output_layout")),
           .weight_layout = named<WeightLayout>(record.at("weight_layout")),
           .rounded_bias = record.at("rounded_bias"),
           .folded_scales = record.value("folded_scales", false)},
          {.engine = record.at("engine"), .knobs = record.at("knobs")}};
}

}  // namespace

std::string version() {
  const std::size_t number = CUDNN_FUNCTION(cudnnGetVersion)();
  return fmt::format("{}.{}.{}", number / 10000, number / 100 % 100, number % 100);
}

LibraryStep make_step(const Convolution& convolution, const EngineConfig& config) {
  nlohmann::json record{{"spec", to_spec(convolution.problem)},
                        {"input_layout", name_of(convolution.input_layout)},
                        {"output_layout", name_of(convolution.output_layout)},
                        {"weight_layout", name_of(convolution.weight_layout)},
                        {"rounded_bias", convolution.rounded_bias},
                        {"engine", config.engine},
                        {"knobs", config.knobs}};
  if (convolution.folded_scales) record["folded_scales"] = true;  // other Plans keep their hashes
  return {.library = "cudnn", .record = record.dump()};
}

std::unique_ptr<LibraryCall> load_call(const std::string& record, const Device& device) {
  const auto [convolution, config] = read_record(record, from_record);
  return std::make_unique<Call>(convolution, config, per_context<Handles>(device));
}

bool compiles_on_loading(const std::string& record, const Device& device) {
  const auto [convolution, config] = read_record(record, from_record);
  const Handles::Loan handle = per_context<Handles>(device).borrow();
  const std::optional<Engine> engine = Engine::find(make_graph(convolution, handle.get()), config.engine);
  return engine && engine->compiles();
}

}  // namespace convtune::cudnn
