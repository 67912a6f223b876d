#include "base/terminal_text.h"

#include <fmt/core.h>
#include <glib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include "base/text.h"

namespace convtune {
namespace {

struct Shown {
  std::string text;
  std::size_t width = 0;  // in terminal cells
};

Shown show(std::string_view text) {
  Shown shown;
  while (!text.empty()) {
    const gunichar letter = g_utf8_get_char_validated(text.data(), static_cast<gssize>(text.size()));
    if (g_unichar_isdefined(letter) != 0 && !steers_terminal(letter)) {
      const std::size_t bytes = g_unichar_to_utf8(letter, nullptr);
      shown.text += text.substr(0, bytes);
      if (g_unichar_iszerowidth(letter) == 0) shown.width += g_unichar_iswide(letter) != 0 ? 2 : 1;
      text.remove_prefix(bytes);
    } else {
      shown.text += fmt::format("\\x{:02x}", static_cast<unsigned char>(text[0]));
      shown.width += 4;
      text.remove_prefix(1);
    }
  }
  return shown;
}

}  // namespace

std::string printable(std::string_view text) { return show(text).text; }

std::string printable_lines(std::string_view text) {
  std::vector<std::string> lines;
  for (const std::string_view line : split(text, '\n')) lines.push_back(printable(line));
  return join(lines, "\n");
}

std::string excerpt(std::string_view text) {
  constexpr std::size_t longest = 60;
  return "'" + printable(text.substr(0, longest)) + (text.size() > longest ? "...'" : "'");
}

bool steers_terminal(char32_t letter) {
  const bool breaks_or_reorders_line =
      (letter >= 0x2028 && letter <= 0x202e) || (letter >= 0x2066 && letter <= 0x2069);
  return g_unichar_iscntrl(letter) != 0 || breaks_or_reorders_line;
}

std::size_t printed_width(std::string_view text) { return show(text).width; }

std::optional<std::size_t> terminal_width() {
  winsize size{};
  if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) != 0 || size.ws_col == 0) return std::nullopt;
  return size.ws_col;
}

std::string shell_word(std::string_view text) {
  const auto is_safe = [](unsigned char letter) {
    return g_ascii_isalnum(letter) || std::string_view("_-+.,/:=").find(letter) != std::string_view::npos;
  };
  if (!text.empty() && text[0] != '=' && std::ranges::all_of(text, is_safe)) return std::string(text);
  g_autofree char* quoted = g_shell_quote(std::string(text).c_str());
  return quoted;
}

}  // namespace convtune
