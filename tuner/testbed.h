#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "device/device.h"
#include "ops/reference.h"
#include "plan/executable.h"

namespace convtune {

// One layer's test data and expected outputs on a device, for verifying and timing its candidates.
class Testbed {
 public:
  // Throws OutOfMemory if the layer does not fit.
  Testbed(Device& device, const Problem& problem);
  ~Testbed();

  static double estimated_bytes(const Problem& problem);

  // Makes the first run of a Plan by calling its argument. Returns whether the Plan deserves a second.
  using Screen = std::function<bool(const std::function<void(Stream)>&)>;

  // Runs both passes. Says what is wrong, with the first bad coordinates; nothing if the Plan is right.
  std::optional<std::string> find_fault(const Executable& executable, const Screen& screen = {});

  // A candidate's own buffers, with the random weights packed, and the addresses to run it with.
  struct Prepared {
    Buffer packed_weights;
    Buffer workspace;
    Bindings bindings;
  };
  Prepared prepare(const Executable& executable);

  // What a pass holds, for checking the verifier itself against the host reference.
  struct Contents {
    HostOperands operands;  // weights in the order WeightLayout::rsck
    std::vector<Expectation> expected;
  };
  Contents contents(bool exact_data);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// Checks a size-generic Plan at sizes of 1, odd ones and larger ones than its own.
std::optional<std::string> find_fault_at_other_sizes(Device& device, const Executable& executable);

}  // namespace convtune
