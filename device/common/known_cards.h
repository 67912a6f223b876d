#pragma once

#include <string_view>

#include "device/common/device_info.h"

namespace convtune {

// A card that need not be present, as "H100" or as its driver names it. Throws InputError for an unknown one.
DeviceInfo known_card(std::string_view name);

}  // namespace convtune
