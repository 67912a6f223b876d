#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>

#include "convtune/dispatcher.h"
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
  std::optional<Handle::State> first_in_layout(const Problem& problem, Layout layout, int alignment,
                                               std::string& refusal);

  Device& device_;
  DispatcherOptions options_;
  std::shared_ptr<Module> adapter_;                              // loaded on first use
  std::map<std::string, std::shared_ptr<const void>> packings_;  // by family and layout
};

}  // namespace convtune
