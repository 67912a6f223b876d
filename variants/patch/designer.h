// Works out the Design of a config.
#pragma once

#include <optional>

#include "variants/patch/design.h"

namespace convtune::patch {

// Nothing if the config is illegal, or is another config with idle warps.
std::optional<Design> design_for(const Target& target, const Params& params);

// The least pitch from `least` on, in steps of 16 bytes, at which `step` of them end in the bank where
// `run_bytes` end: the strips of the next row then continue the pattern of this one.
int64_t continuing_pitch(int64_t least, int64_t step, int64_t run_bytes);

}  // namespace convtune::patch
