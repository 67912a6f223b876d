#pragma once

#include <map>
#include <memory>
#include <string>

#include "convtune/dispatcher.h"
#include "plan/cudnn/convolution.h"
#include "runtime/handle_state.h"

namespace convtune {

// Makes a Plan for a layer that nothing tuned can run, by cuDNN's heuristic. It compiles nothing and verifies
// nothing. Use it from one thread at a time, with the device's context current.
class LastResort {
 public:
  LastResort(Device& device, DispatcherOptions options) : device_(device), options_(std::move(options)) {}

  // Fills in the layer, its packing, and what the choice says of the kernel. Throws BuildError, or InputError
  // if cuDNN is not installed, with the reason why it cannot.
  Handle::State choose(const Problem& problem, std::size_t alignment);

 private:
  void check_applies(const Problem& problem, std::size_t alignment) const;
  Handle::State load(const Problem& problem, const cudnn::Convolution& bare,
                     const cudnn::EngineConfig& engine, std::size_t alignment);

  Device& device_;
  DispatcherOptions options_;
  std::shared_ptr<Module> adapter_;  // loaded on first use
  std::map<std::pair<std::string, WeightLayout>, std::shared_ptr<const void>> packings_;  // by family
};

}  // namespace convtune
