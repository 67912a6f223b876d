// Where the last stage of a chain runs as a layer, a pass over its output gives the chain's moments.
#pragma once

#include "ops/chain/parts.h"
#include "variants/variant.h"

namespace convtune::chain {

// Appends it to the Plan of this part, if that needs it.
void add_moments_pass(const Target& chain, StageRange stages, Plan& part);
// An estimate; 0 if the part needs none.
double moments_pass_us(const Target& chain, StageRange stages);

}  // namespace convtune::chain
