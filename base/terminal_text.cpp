#include "base/terminal_text.h"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <clocale>
#include <cwchar>

namespace convtune {
namespace {

struct Shown {
  std::string text;
  std::size_t width = 0;  // in terminal cells
};

// These reorder the rest of the line.
bool is_direction_control(wchar_t letter) {
  return (letter >= 0x202a && letter <= 0x202e) || (letter >= 0x2066 && letter <= 0x2069);
}

Shown show(std::string_view text) {
  static const locale_t utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  const locale_t previous = uselocale(utf8);
  Shown shown;
  while (!text.empty()) {
    wchar_t letter = 0;
    std::mbstate_t state{};
    const std::size_t length = std::mbrtowc(&letter, text.data(), text.size(), &state);
    const int width = letter == 0 || is_direction_control(letter) ? -1 : wcwidth(letter);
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

std::size_t printed_width(std::string_view text) { return show(text).width; }

std::optional<std::size_t> terminal_width() {
  winsize size{};
  if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) != 0 || size.ws_col == 0) return std::nullopt;
  return size.ws_col;
}

}  // namespace convtune
