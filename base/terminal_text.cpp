#include "base/terminal_text.h"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <clocale>
#include <cwchar>

#include "base/text.h"

namespace convtune {
namespace {

struct Shown {
  std::string text;
  std::size_t width = 0;  // in terminal cells
};

Shown show(std::string_view text) {
  static const locale_t utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  const locale_t previous = uselocale(utf8);
  Shown shown;
  while (!text.empty()) {
    wchar_t letter = 0;
    std::mbstate_t state{};
    const std::size_t length = std::mbrtowc(&letter, text.data(), text.size(), &state);
    const int width = steers_terminal(letter) ? -1 : wcwidth(letter);
    const std::string escape = width < 0 ? fmt::format("\\x{:02x}", static_cast<unsigned char>(text[0])) : "";
    shown.text += width < 0 ? escape : text.substr(0, length);
    shown.width += width < 0 ? escape.size() : width;
    text.remove_prefix(width < 0 ? 1 : length);
  }
  uselocale(previous);
  return shown;
}

}  // namespace

std::string printable(std::string_view text) { return show(text).text; }

std::string printable_lines(std::string_view text) {
  std::vector<std::string> lines;
  for (const std::string_view line : split(text, '\n')) lines.push_back(printable(line));
  return join(lines, "\n");
}

bool steers_terminal(char32_t letter) {
  const bool breaks_or_reorders_line =
      (letter >= 0x2028 && letter <= 0x202e) || (letter >= 0x2066 && letter <= 0x2069);
  return letter < ' ' || (letter >= 0x7f && letter <= 0x9f) || breaks_or_reorders_line;
}

std::size_t printed_width(std::string_view text) { return show(text).width; }

std::optional<std::size_t> terminal_width() {
  winsize size{};
  if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) != 0 || size.ws_col == 0) return std::nullopt;
  return size.ws_col;
}

}  // namespace convtune
