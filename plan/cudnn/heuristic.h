// What cuDNN would run by itself, for when nothing may be measured or compiled.
#pragma once

#include <memory>
#include <optional>

#include "plan/cudnn/convolution.h"

namespace convtune::cudnn {

// The choices of heuristic A and then of FALLBACK, best first, among the precompiled engines. Nothing checks
// their results, so Winograd and FFT engines, which are less accurate than a plain sum, are left out.
class Heuristic {
 public:
  // Throws BuildError if cuDNN refuses the graph.
  Heuristic(const Convolution& convolution, const Device& device);
  ~Heuristic();

  // Nothing after the last.
  std::optional<EngineConfig> next();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// Whether loading a LibraryStep with this record would wait for cuDNN to compile its engine.
bool compiles_on_loading(const std::string& record, const Device& device);

}  // namespace convtune::cudnn
