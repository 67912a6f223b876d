#pragma once

#include <functional>
#include <thread>

#include "aoti/kernels.h"
#include "runtime/layers/group.h"

namespace convtune::aoti {

using Handles = std::span<const AtenHandle>;

// The ops of python/convtune/pytorch/running/ops.py, for one compiled model. One thread at a time may call
// it.
class Package {
 public:
  struct Site {
    std::size_t number = 0;  // of a group, or of a layer among those of all groups
    // Where the package's files lie. A package that is loaded twice lies in two folders, and either may go.
    std::function<std::filesystem::path()> folder;
  };
  struct Call {
    AtenTensor input;
    Handles sides, constants;
    AtenTensor token;
  };

  explicit Package(const std::filesystem::path& folder);

  // Returns the token, a view of the memory that it has packed into.
  AtenTensor pack(const Site& site, const AtenTensor& first_input, Handles constants);
  // Writes into the buffer if there is one, and else returns a new tensor.
  AtenTensor layer(const Site& site, const Call& call, const AtenTensor* buffer);
  // Of each item and channel of a layer's output, from the moments that it gave.
  AtenTensor means(const AtenTensor& output, std::size_t layer);

 private:
  class Packed;
  // What a thread's latest pack of a group hands to that group's layers.
  struct Round {
    std::shared_ptr<const Packed> packed;
    const void* token = nullptr;
    std::shared_ptr<layers::Maps> expected;
    std::map<std::size_t, AtenTensor> moments;
  };
  struct Layer {
    const LayerRecord& record;
    std::size_t group, index;
    layers::Group alone;
    std::map<layers::CallKey, layers::Launch> launches;
  };
  struct Group {
    layers::Group together;
    std::map<std::thread::id, Round> rounds;
  };

  Round& round_of(const Layer& layer) { return groups_[layer.group].rounds.at(std::this_thread::get_id()); }
  const layers::Launch& launch_for(const Site& site, const AtenTensor& input);

  Manifest manifest_;
  std::map<int, Kernels> kernels_;  // by GPU; -1 for the host
  std::vector<Group> groups_;
  std::vector<Layer> layers_;
};

}  // namespace convtune::aoti
