#pragma once

#include <string>
#include <string_view>

namespace convtune {

// One word of a command for the user to paste: in quotes, unless a shell would leave it as it is.
std::string shell_word(std::string_view text);

}  // namespace convtune
