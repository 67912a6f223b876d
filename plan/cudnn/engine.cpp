#include "plan/cudnn/engine.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/text.h"

namespace convtune::cudnn {
namespace {

// In the order of cudnnBackendKnobType_t. The knobs of a later cuDNN are named by number, as "knob44".
constexpr std::string_view known_knobs =
    "split_k swizzle tile_size use_tex edge kblock ldga ldgb chunk_k split_h wino_tile multiply "
    "split_k_buf tilek stages reduction_mode cta_split_k_mode split_k_slc idx_mode sliced split_rs "
    "singlebuffer ldgc specfilt kernel_cfg workspace tile_cga tile_cga_m tile_cga_n block_size occupancy "
    "array_size_per_thread num_c_per_block split_cols tile_rows tile_cols load_size cta_count stream_k "
    "split_p_slc tile_m tile_n warp_spec_cfg swap_ab";
constexpr std::string_view numbered_knob = "knob";

// Room for the knobs and notes of later versions.
constexpr int most_knobs = 64;
constexpr int most_notes = 32;

std::string knob_name(const Descriptor& knob, Descriptor::Attribute type_attribute) {
  const unsigned type = knob.values<unsigned>(type_attribute, CUDNN_TYPE_KNOB_TYPE, 1).at(0);
  const auto knob_names = split(known_knobs, ' ');
  if (type < knob_names.size()) return std::string(knob_names[type]);
  return std::string(numbered_knob) + std::to_string(type);
}

unsigned knob_type(const std::string& name) {
  const auto knob_names = split(known_knobs, ' ');
  const auto found = std::ranges::find(knob_names, name);
  if (found != knob_names.end()) return found - knob_names.begin();
  if (name.starts_with(numbered_knob)) {
    if (const auto number = parse_integer(name.substr(numbered_knob.size()))) return *number;
  }
  throw BuildError("cuDNN has no knob '" + name + "'");
}

}  // namespace

Engine::Engine(Descriptor descriptor)
    : descriptor_(std::move(descriptor)),
      notes_(descriptor_.values<cudnnBackendNumericalNote_t>(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE,
                                                             CUDNN_TYPE_NUMERICAL_NOTE, most_notes)) {}

std::optional<Engine> Engine::find(const Descriptor& graph, int64_t index) {
  Descriptor engine(CUDNN_BACKEND_ENGINE_DESCRIPTOR);
  engine.set(CUDNN_ATTR_ENGINE_OPERATION_GRAPH, graph).set(CUDNN_ATTR_ENGINE_GLOBAL_INDEX, index);
  if (!engine.try_finalize()) return std::nullopt;
  return Engine(engine);
}

bool Engine::has(cudnnBackendNumericalNote_t note) const { return std::ranges::count(notes_, note) > 0; }

bool Engine::compiles() const {
  const auto notes = descriptor_.values<cudnnBackendBehaviorNote_t>(CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE,
                                                                    CUDNN_TYPE_BEHAVIOR_NOTE, most_notes);
  return std::ranges::count(notes, CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION) > 0;
}

// No note says TF32: on f32 tensors, that is what tensor cores mean.
bool Engine::is_precise_enough(const Problem& problem) const {
  if (has(CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS)) return false;
  return problem.arithmetic != Arithmetic::f32 || !uses_tensor_cores();
}

// How much the inverse transform magnifies a rounding made in the transformed domain; 0 without a transform.
double Engine::transform_growth(const Problem& problem) const {
  if (is_fft() || has(CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_4x4)) return 16;
  // Filters of 5x5 take the largest tile, even where the notes do not say so.
  const bool winograd = has(CUDNN_NUMERICAL_NOTE_WINOGRAD) || has(CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_6x6);
  if (has(CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_13x13) || (winograd && problem.w().filter > 3)) return 65536;
  // Many engines for weight gradients add split sums in 16 bits, or transform, and have no note of it.
  return winograd ? 256 : problem.op == Op::wgrad ? 64 : 0;
}

Numerics Engine::numerics(const Problem& problem) const {
  // Beyond this share of a typical sum a result is not even a baseline, whatever the algorithm.
  constexpr double largest_normwise_error = 0x1p-4;
  // Each slice of a split sum is rounded as it is added. Like a random walk, 16 slices give four times one.
  constexpr double split_sum_roundings = 4;

  Numerics numerics;
  const double operand_roundoff =
      problem.arithmetic == Arithmetic::tf32 ? 0x1p-11 : unit_roundoff(problem.input().type);
  const double sum_roundoff = std::sqrt(static_cast<double>(terms_per_output(problem))) * 0x1p-24;
  numerics.normwise_error =
      std::min(transform_growth(problem) * (operand_roundoff + sum_roundoff), largest_normwise_error);
  if (has(CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION) && size_of(problem.output().type) == 2) {
    numerics.partial_roundoff = split_sum_roundings * unit_roundoff(problem.output().type);
  }
  return numerics;
}

std::vector<KnobRange> Engine::knobs() const {
  std::vector<KnobRange> ranges;
  for (const Descriptor& knob :
       descriptor_.parts(CUDNN_ATTR_ENGINE_KNOB_INFO, CUDNN_BACKEND_KNOB_INFO_DESCRIPTOR, most_knobs)) {
    ranges.push_back({knob_name(knob, CUDNN_ATTR_KNOB_INFO_TYPE),
                      knob.integer(CUDNN_ATTR_KNOB_INFO_MINIMUM_VALUE),
                      knob.integer(CUDNN_ATTR_KNOB_INFO_MAXIMUM_VALUE),
                      std::max<int64_t>(knob.integer(CUDNN_ATTR_KNOB_INFO_STRIDE), 1)});
  }
  return ranges;
}

Descriptor Engine::with_knobs(const std::map<std::string, int64_t>& knobs) const {
  std::vector<Descriptor> choices;
  choices.reserve(knobs.size());
  for (const auto& [name, value] : knobs) {
    choices.push_back(Descriptor(CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR)
                          .set(CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE, CUDNN_TYPE_KNOB_TYPE, knob_type(name))
                          .set(CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE, value)
                          .finalize("set a knob"));
  }
  Descriptor config(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
  config.set(CUDNN_ATTR_ENGINECFG_ENGINE, descriptor_);
  if (!choices.empty()) config.set(CUDNN_ATTR_ENGINECFG_KNOB_CHOICES, choices);
  return config;
}

bool can_be_captured(const EngineConfig& config) {
  const auto texture = config.knobs.find("use_tex");
  return texture == config.knobs.end() || texture->second <= 0;
}

EngineConfig read_config(const Descriptor& engine_config) {
  const Descriptor engine =
      engine_config.parts(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1).at(0);
  EngineConfig config{.engine = engine.integer(CUDNN_ATTR_ENGINE_GLOBAL_INDEX)};
  for (const Descriptor& choice : engine_config.parts(CUDNN_ATTR_ENGINECFG_KNOB_CHOICES,
                                                      CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR, most_knobs)) {
    config.knobs[knob_name(choice, CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE)] =
        choice.integer(CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE);
  }
  return config;
}

}  // namespace convtune::cudnn
