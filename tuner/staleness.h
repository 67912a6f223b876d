#pragma once

#include <optional>

#include "db/records.h"

namespace convtune {

// Whether the candidate would be built differently today: its source, the compiler or its library has
// changed, or it no longer exists. Nothing if this machine lacks the compiler, the library or the card that
// would tell.
std::optional<bool> is_stale(const Trial& trial);

}  // namespace convtune
