#pragma once

#include <optional>
#include <string>

#include "tuner/verify/verifier.h"

namespace convtune {

// The verifier's third stage alone.
inline std::optional<std::string> find_fault_at_other_sizes(Device& device, const Executable& executable) {
  Findings findings;
  Verifier(device, executable.problem(), 1).check_other_sizes(executable, findings);
  return findings.fault;
}

}  // namespace convtune
