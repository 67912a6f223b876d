#pragma once

#include <memory>

#include "cli/options/options.h"
#include "convtune/handle.h"
#include "tuner/candidates/selection.h"

namespace convtune::cli {

// The first candidate of the selection that meets the restrictions, compiled now. One that can be flawed is
// verified first, and serves only if no sound one follows. Throws InputError if there is none.
Handle first_named_candidate(const Options& options, const Selection& selection, const Problem& problem,
                             const std::shared_ptr<Device>& device);

}  // namespace convtune::cli
