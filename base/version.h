#pragma once

#include <string_view>

namespace convtune {

std::string_view version();

}  // namespace convtune
