// cudnn: every engine of cuDNN's graph API, with the epilogue fused or left to a kernel of ours.
#include <climits>
#include <set>

#include "ops/spec.h"
#include "plan/adapter/adapter.h"
#include "plan/cudnn/convolution.h"
#include "variants/elementwise/flat_pass.h"
#include "variants/libraries/finish_geometry.cuh"
#include "variants/libraries/library_variant.h"
#include "variants/wgrad/sums.h"

namespace convtune {
namespace {

Problem epilogue_alone(const Problem& layer) {
  Problem p = layer;
  p.op = Op::bias_act;
  p.c = layer.k;
  p.groups = 1;
  p.arithmetic = out_dtype_of(layer);
  p.input().layout = p.output().layout = layer.output().layout == Layout::nchw ? Layout::nchw : Layout::nhwc;
  for (Axis& axis : p.axes) axis = {.in = axis.out};
  return canonical(p);
}

// Of the tensor with the output's pixels.
Layout far_layout(const Problem& p) { return (p.op == Op::wgrad ? p.input() : p.output()).layout; }

// Takes the keys that choose a graph out of the config. Layouts appear only where they are not the layer's
// own.
cudnn::Convolution take_graph(const Problem& p, Config& config) {
  const bool fused = take_value<int64_t>(config, "fused") != 0;
  cudnn::Convolution graph{p, p.input().layout, far_layout(p)};
  graph.problem.bias_from = BiasFrom::none;
  graph.problem.upsamples = graph.problem.shuffles = false;  // the packed weights are a deconv's
  if (!fused) graph.problem.after.clear();
  if (config.contains("copies") && take_value<int64_t>(config, "copies") != 0) {
    if (fused) throw BuildError("copies=1 needs fused=0");
    graph.problem.input().view = graph.problem.output().view = {};
  }
  graph.folded_scales = config.contains("fold_scales") && take_value<int64_t>(config, "fold_scales") != 0;
  if (graph.folded_scales) graph.problem.grains = {}, graph.problem.set({StepKey::scale});
  if (p.is_quantized() && !fused) throw BuildError("a quantised layer needs fused=1");
  graph.problem = canonical(graph.problem);
  if (config.contains("input")) graph.input_layout = take_named<Layout>(config, "input");
  if (config.contains("output")) graph.output_layout = take_named<Layout>(config, "output");
  const bool is_ordered = p.op == Op::wgrad && p.c_per_group() > 1 && p.taps() > 1;
  graph.weight_layout = (is_ordered ? p.output().layout : graph.input_layout) == Layout::nchw
                            ? WeightLayout::kcrs
                            : WeightLayout::krsc;
  if (config.contains("weights")) graph.weight_layout = take_named<WeightLayout>(config, "weights");
  if (config.contains("round_bias")) graph.rounded_bias = take_value<int64_t>(config, "round_bias") != 0;
  return graph;
}

// Which of a graph's ranked configs are always measured.
struct Quota {
  int engines;      // the best config of so many precompiled engines,
  int precompiled;  // the first so many configs of precompiled engines,
  int compiled;     // and the first so many of engines that compile at run time
};

// One way to put the layer to cuDNN.
struct Question {
  Config graph;
  Quota quota;
};

std::string other_layout(Layout layout) { return layout == Layout::nchw ? "nhwc" : "nchw"; }

// The pattern of cuDNN's precompiled fused engines, which refuse an f32 bias beside 16-bit tensors. With a
// scale or a residual, the bias could dwarf both the sum and the output, and its rounding would have no
// bound.
bool may_round_bias(const Problem& p) {
  return p.op == Op::conv && size_of(p.output().type) == 2 && p.has(StepKey::bias) &&
         !p.has(StepKey::scale) && p.residuals() == 0 && is_exact(p.act().kind);
}

// The division by y_scale can then come before the activation.
bool may_fold_scales(const Problem& p) {
  const Act act = p.act().kind;
  const bool keeps_factors = act == Act::none || act == Act::relu || act == Act::prelu;
  return p.grains != Grains{} && (keeps_factors || !p.has(QuantKey::y_scale));
}

// Its sums have four times the bytes of its output, so it is never asked about without its epilogue.
std::vector<Question> questions_of_quantized(const Problem& p) {
  constexpr Quota half{.engines = INT_MAX, .precompiled = 16, .compiled = 4};
  const ConfigValue yes = int64_t{1};
  std::vector<Question> list{{{{"fused", yes}}, half}};
  if (may_fold_scales(p)) list.push_back({{{"fused", yes}, {"fold_scales", yes}}, half});
  return list;
}

// The bare convolution is the baseline of every speed-up, so it gets most of the time. The quotas of compiled
// engines add up to what the tuner builds at once.
std::vector<Question> questions(const Problem& p) {
  if (p.is_quantized()) return questions_of_quantized(p);
  constexpr Quota main{.engines = INT_MAX, .precompiled = 32, .compiled = 5};
  constexpr Quota strided{.engines = INT_MAX, .precompiled = 12, .compiled = 3};
  constexpr Quota fusion{.engines = 4, .precompiled = 6, .compiled = 3};
  constexpr Quota side{.engines = 4, .precompiled = 6, .compiled = 0};
  const ConfigValue no = int64_t{0};
  const ConfigValue yes = int64_t{1};

  // Many engines need dense tensors, so they get copies of views. The others are asked about the views too.
  Config dense{{"fused", no}};
  if (p.input().is_view() || p.output().is_view()) dense["copies"] = yes;
  std::vector<Question> list{{dense, main}};
  if (dense.contains("copies")) list.push_back({{{"fused", no}}, strided});
  if (p.has_epilogue() && cudnn::can_fuse_epilogue(p)) list.push_back({{{"fused", yes}}, fusion});
  if (may_round_bias(p)) list.push_back({{{"fused", yes}, {"round_bias", yes}}, side});

  Config relabelled = dense;
  if (p.c == 1 || p.in_pixels() == 1) relabelled["input"] = other_layout(p.input().layout);
  if (p.k == 1 || p.out_pixels() == 1) relabelled["output"] = other_layout(far_layout(p));
  if (relabelled != dense) list.push_back({relabelled, side});

  // Tensor-core engines would otherwise transpose the weights of an nchw layer on every call.
  if (p.has_weights() && p.input().layout == Layout::nchw && p.arithmetic != Arithmetic::f32 &&
      p.taps() > 1 && weight_shape(p)[1] > 1) {
    list.emplace_back(Question{dense, side}).graph["weights"] = "krsc";
  }
  return list;
}

Config to_config(Config graph, const cudnn::EngineConfig& engine) {
  graph["engine"] = engine.engine;
  graph.insert(engine.knobs.begin(), engine.knobs.end());
  return graph;
}

struct Tiers {
  std::vector<Config> essential, ranked, variations;

  void add(const Question& question, const cudnn::EngineList& list) {
    Quota left = question.quota;
    std::set<int64_t> engines;
    for (const auto& [config, compiles] : list.ranked) {
      const bool best_of_engine = !compiles && engines.insert(config.engine).second && left.engines-- > 0;
      const bool within_quota = (compiles ? left.compiled : left.precompiled)-- > 0;
      (best_of_engine || within_quota ? essential : ranked).push_back(to_config(question.graph, config));
    }
    for (const auto& config : list.variations) variations.push_back(to_config(question.graph, config));
  }
};

class Cudnn final : public Variant {
 public:
  std::string name() const override { return "cudnn"; }
  std::string summary() const override { return "every engine of cuDNN, fused or followed by our epilogue"; }

  Support supports_layer(const Target& target) const override {
    if (const auto obstacle = cudnn::obstacle(target.problem)) return Support::no(*obstacle);
    return library_support(target, cudnn::library);
  }

  ConfigList configs(const Target& target, Device* device) const override {
    if (device == nullptr) return {};
    Tiers tiers;
    for (const Question& question : questions(target.problem)) {
      Config graph = question.graph;
      const cudnn::Convolution convolution = take_graph(target.problem, graph);
      try {
        tiers.add(question, cudnn::list_engines(convolution, *device));
      } catch (const BuildError&) {
        if (!convolution.problem.has_views()) throw;  // it refuses some strides, such as 0; `copies` remains
      }
    }
    ConfigList list{tiers.essential, static_cast<int>(tiers.essential.size())};
    list.configs.insert(list.configs.end(), tiers.ranked.begin(), tiers.ranked.end());
    list.configs.insert(list.configs.end(), tiers.variations.begin(), tiers.variations.end());
    return list;
  }

  Plan plan(const Target& target, const Config& config) const override {
    Config rest = config;
    const cudnn::Convolution graph = take_graph(target.problem, rest);
    cudnn::EngineConfig engine{.engine = take_value<int64_t>(rest, "engine")};
    while (!rest.empty()) {
      const std::string knob = rest.begin()->first;
      engine.knobs[knob] = take_value<int64_t>(rest, knob);
    }
    if (target.problem.op == Op::wgrad) return weight_gradient_plan(target, cudnn::make_step(graph, engine));

    PlanBuilder builder = start_library_plan(target, "pack_" + std::string(name_of(graph.weight_layout)));
    if (graph.rounded_bias) round_bias(target.problem, builder);
    const Problem& p = target.problem;
    const LibraryStep call = cudnn::make_step(graph, engine);
    if (graph.folded_scales) fold_scales(p, builder);
    if (graph.problem.has_epilogue() || p.is_quantized()) {
      builder.call_library(call);
      return std::move(builder).finish();
    }
    if (p.has_views()) {
      add_adapted_call(builder.plan(), p, {graph.problem, graph.weight_layout, call}, target.device);
    } else {
      builder.call_library(call);
      builder.plan().bare_steps = 1;
      if (p.has_epilogue()) append_epilogue(target, graph, builder);
    }
    if (p.has_epilogue() && size_of(p.output().type) == 2)
      builder.plan().numerics.partial_roundoff = unit_roundoff(p.output().type);
    return std::move(builder).finish();
  }

 private:
  Extras extras() const override { return {.wgrad = true}; }
  Bytes bytes() const override { return Bytes::everything; }  // but for its obstacles

  static Plan weight_gradient_plan(const Target& target, LibraryStep call) {
    PlanBuilder builder(target, {});
    call.routing = wgrad::with_gradient();
    builder.call_library(std::move(call));
    builder.plan().bare_steps = 1;
    if (target.problem.bias_gradients() > 0) {
      const wgrad::SplitSums sums = wgrad::split_sums(target, 1);
      builder.use_kernel_file("variants/wgrad/bias.cu", sums);
      wgrad::finish_sums(sums, builder);
    }
    return std::move(builder).finish();
  }

  // The Plan reserves no workspace, so its start is also the start of cuDNN's part.
  static void round_bias(const Problem& p, PlanBuilder& builder) {
    if (!may_round_bias(p))
      throw BuildError("round_bias needs a 16-bit conv with bias and at most relu or relu6");
    constexpr int threads = 256;
    builder.launch("round_bias",
                   {.blocks = ceil_div(p.k, threads),
                    .threads = threads,
                    .overlaps = true,
                    .arguments = {BufferRef{slot_of(StepKey::bias)}, BufferRef{Slot::workspace}}});
    // One rounding of the bias, which is no larger than the sum and the output together, and one of the sum
    // in the engines that add the bias in a second pass.
    builder.plan().numerics.partial_roundoff = 2 * unit_roundoff(p.output().type);
  }

  // Likewise.
  static void fold_scales(const Problem& p, PlanBuilder& builder) {
    if (!may_fold_scales(p))
      throw BuildError("fold_scales needs a scale, and with y_scale at most relu or prelu");
    constexpr int threads = 256;
    builder.launch("fold_scales", {.blocks = ceil_div(p.k, threads),
                                   .threads = threads,
                                   .overlaps = true,
                                   .arguments = {Routing{}, BufferRef{Slot::workspace},
                                                 BufferRef{Slot::workspace, cudnn::vector_bytes(p)}}});
  }

  // It shares its work out as bias_act would.
  static void append_epilogue(const Target& layer, const cudnn::Convolution& graph, PlanBuilder& builder) {
    const Target alone{epilogue_alone(layer.problem), layer.device};
    const FlatPass pass = flat_pass(alone, usual_flat_threads, usual_flat_vectors(alone));
    const auto [a_step, b_step, tap_step] = weight_strides(graph.problem, graph.weight_layout);
    // The usual epilogue needs few registers, and the slow path must not cost it occupancy.
    const Problem& p = layer.problem;
    const bool light =
        pass.vectors <= 2 && !p.has(StepKey::scale) && p.residuals() == 0 && is_exact(p.act().kind);
    const int blocks_per_sm = light ? layer.device.max_threads_per_sm / usual_flat_threads : 1;
    builder.use_kernel_file("variants/libraries/finish.cu", pass,
                            FinishGeometry{blocks_per_sm, a_step, b_step, tap_step});
    builder.launch("finish", flat_launch(pass, p.output_elements()));
  }
};

}  // namespace

std::unique_ptr<Variant> make_cudnn() { return std::make_unique<Cudnn>(); }

}  // namespace convtune
