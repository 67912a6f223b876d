#pragma once

#include <optional>

#include "plan/cudnn/backend.h"
#include "plan/cudnn/convolution.h"

namespace convtune::cudnn {

struct KnobRange {
  std::string name;
  int64_t least, most, step;
};

// One of cuDNN's ways to compute a graph.
class Engine {
 public:
  // Nothing if the engine of that index does not apply to the graph.
  static std::optional<Engine> find(const Descriptor& graph, int64_t index);

  bool compiles() const;
  bool is_fft() const { return has(CUDNN_NUMERICAL_NOTE_FFT); }
  bool uses_tensor_cores() const { return has(CUDNN_NUMERICAL_NOTE_TENSOR_CORE); }
  // Whether it keeps the precision that the layer's type promises.
  bool is_precise_enough(const Problem& problem) const;
  bool deterministic() const { return !has(CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC); }
  Numerics numerics(const Problem& problem) const;

  std::vector<KnobRange> knobs() const;
  // An engine config, still to be finalized. Throws BuildError for an unknown knob.
  Descriptor with_knobs(const std::map<std::string, int64_t>& knobs) const;

 private:
  explicit Engine(Descriptor descriptor);
  bool has(cudnnBackendNumericalNote_t note) const;
  double transform_growth(const Problem& problem) const;

  Descriptor descriptor_;
  std::vector<cudnnBackendNumericalNote_t> notes_;
};

// Reading through a texture makes a texture object on each call, which fails while a CUDA graph is captured.
bool can_be_captured(const EngineConfig& config);

// An engine config from a heuristic, as plain values.
EngineConfig read_config(const Descriptor& engine_config);

}  // namespace convtune::cudnn
