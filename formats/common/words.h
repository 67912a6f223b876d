// Lines, words and numbers of a text.
#pragma once

#include <algorithm>
#include <string_view>

#include "base/integers.h"

namespace convtune {

// Calls visit(line, number) with each line of decoded text.
template <class Visit>
void for_each_line(std::string_view text, Visit visit) {
  for (int64_t number = 1; !text.empty(); ++number) {
    const std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    visit(line, number);
  }
}

// Removes the first word from `text` and returns it; empty when none is left.
std::string_view take_word(std::string_view& text);

inline std::string_view first_word(std::string_view text) { return take_word(text); }

inline bool is_digits(std::string_view text) {
  return !text.empty() && text.find_first_not_of("0123456789") == std::string_view::npos;
}

// A whole number within import_limits::foreign_number. Throws InputError that names `what`.
int64_t parse_size(std::string_view what, std::string_view text);

}  // namespace convtune
