#include "base/shell.h"

#include <algorithm>
#include <cctype>

namespace convtune {

std::string shell_word(std::string_view text) {
  const auto is_safe = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || std::string_view("_-+.,/:=").find(letter) != std::string_view::npos;
  };
  if (!text.empty() && text[0] != '=' && std::ranges::all_of(text, is_safe)) return std::string(text);
  std::string quoted = "'";
  for (const char letter : text) quoted += letter == '\'' ? std::string("'\\''") : std::string(1, letter);
  return quoted + "'";
}

}  // namespace convtune
