#pragma once

#include <string>
#include <string_view>

namespace convtune {

// A line of a command as it was typed, before a chat, a web page or a word processor got at it: plain dashes,
// quotes and spaces, no HTML entities or Markdown escapes, and no marks of quotation in front.
std::string as_typed(std::string_view line);

}  // namespace convtune
