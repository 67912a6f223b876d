#pragma once

#include <vector>

#include "ops/chain/parts.h"
#include "variants/variant.h"

namespace convtune::chain {

// Whether it runs a whole chain by itself, without the Plans of other variants.
bool fuses(const Variant& variant);

// For each part of a chain that a kernel of ours can run, the config with the least estimate.
std::vector<PartOffer> estimated_stages(const Target& chain);
std::vector<PartOffer> estimated_fusions(const Target& chain);

}  // namespace convtune::chain
