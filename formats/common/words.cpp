#include "formats/common/words.h"

#include <fmt/core.h>

#include "base/text.h"
#include "formats/common/limits.h"
#include "formats/common/messages.h"

namespace convtune {

std::string_view take_word(std::string_view& text) {
  constexpr std::string_view no_break_space = "\u00a0";  // from commands pasted out of web pages
  const auto blank_bytes = [&](std::size_t at) -> std::size_t {
    if (static_cast<unsigned char>(text[at]) <= ' ') return 1;
    return text.substr(at).starts_with(no_break_space) ? no_break_space.size() : 0;
  };
  while (!text.empty() && blank_bytes(0) > 0) text.remove_prefix(blank_bytes(0));
  std::size_t end = 0;
  while (end < text.size() && blank_bytes(end) == 0) ++end;
  const std::string_view word = text.substr(0, end);
  text.remove_prefix(end);
  return word;
}

int64_t parse_size(std::string_view what, std::string_view text) {
  constexpr int64_t limit = import_limits::foreign_number;
  const auto value = parse_integer(text);
  if (value && -limit <= *value && *value <= limit) return *value;
  throw InputError(fmt::format("{} is {}, not a whole number up to {}.", what, excerpt(text), limit));
}

}  // namespace convtune
