#pragma once

#include <string_view>

#include "formats/common/imported.h"

namespace convtune {

// MIOpenDriver command lines, alone or within a log or a message. `text` comes from decode_text().
bool is_miopen(std::string_view text);
Imported read_miopen(std::string_view text);

}  // namespace convtune
