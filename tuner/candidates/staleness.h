#pragma once

#include <optional>

#include "db/results/records.h"
#include "tuner/candidates/candidate.h"
#include "variants/user/catalog.h"

namespace convtune {

// The trial's candidate as it would be built today. Nothing if its variant is gone, or refuses the layer.
std::optional<Candidate> present_form(const Trial& trial, const Catalog& catalog, const DeviceInfo& device);

// Whether the candidate would be built differently today: its source, the compiler or its library has
// changed, or it no longer exists. Nothing if this machine lacks the compiler, the library or the card that
// would tell, or the catalog lacks the user's file.
std::optional<bool> is_stale(const Trial& trial, const Catalog& catalog);
// The same, given the device that it ran on.
std::optional<bool> is_stale_on(const Trial& trial, const Catalog& catalog, const DeviceInfo& device);

// Whether it is of a user's kernel, and known to be stale.
bool is_earlier_version(const Trial& trial, const Catalog& catalog, const DeviceInfo& device);

}  // namespace convtune
