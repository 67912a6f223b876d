#include "formats/common/unicode.h"

#include <glib.h>

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/terminal_text.h"
#include "base/text.h"

namespace convtune {
namespace {

constexpr std::string_view byte_order_mark = "\ufeff";

std::string from_utf16(const std::string& bytes) {
  gsize size = 0;
  g_autofree char* text =
      g_convert(bytes.data(), std::ssize(bytes), "UTF-8", "UTF-16", nullptr, &size, nullptr);
  if (text == nullptr) throw InputError("its UTF-16 text is damaged or cut short. Save it again, as UTF-8.");
  return {text, size};
}

// Files that were joined keep their byte-order marks, and a log that was saved from a terminal keeps its
// codes for colours, the cursor and the window's title.
std::size_t invisible_bytes(std::string_view text) {
  if (text.starts_with(byte_order_mark)) return byte_order_mark.size();
  if (!text.starts_with('\x1b')) return 0;
  if (text.starts_with("\x1b(B")) return 3;
  if (text.starts_with("\x1b]")) {
    const std::size_t end = std::min(text.find_first_of("\a\x1b\r\n", 2), text.size());
    return text.substr(end).starts_with('\a')       ? end + 1
           : text.substr(end).starts_with("\x1b\\") ? end + 2
                                                    : 0;
  }
  const auto end = text.find_first_not_of("0123456789;:?", 2);
  return text.starts_with("\x1b[") && end != std::string_view::npos && text[end] >= '@' && text[end] <= '~'
             ? end + 1
             : 0;
}

}  // namespace

std::string decode_text(std::string bytes) {
  const bool is_utf16 = bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff");
  std::string text = is_utf16 ? from_utf16(bytes) : std::move(bytes);
  std::size_t kept = 0;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (const std::size_t code = invisible_bytes(std::string_view(text).substr(i))) {
      i += code - 1;
    } else if (text[i] != '\r' || text[i + 1] != '\n') {
      text[kept++] = text[i] == '\r' ? '\n' : text[i];
    }
  }
  text.resize(kept);
  return text;
}

bool is_utf8(std::string_view text) {
  // GLib takes a zero byte for damage.
  return std::ranges::all_of(split(text, '\0'), [](std::string_view part) {
    return g_utf8_validate_len(part.data(), part.size(), nullptr) != 0;
  });
}

// Text pasted from web pages brings no-break and zero-width spaces.
std::string_view trim_blanks(std::string_view text) {
  constexpr auto blanks = std::to_array<std::string_view>(
      {" ", "\t", "\n", "\u00a0", "\u200b", "\u202f", "\u3000", byte_order_mark});
  for (std::size_t before = 0; before != text.size();) {
    before = text.size();
    for (const std::string_view blank : blanks) {
      if (text.starts_with(blank)) text.remove_prefix(blank.size());
      if (text.ends_with(blank)) text.remove_suffix(blank.size());
    }
  }
  return text;
}

std::string to_name(std::string_view text) {
  std::string name(text);
  std::ranges::replace(name, '\0', ' ');
  g_autofree char* valid = g_utf8_make_valid(name.c_str(), -1);
  name.clear();
  for (char* at = valid; *at != 0; at = g_utf8_next_char(at))
    name += steers_terminal(g_utf8_get_char(at)) ? " " : std::string_view(at, g_utf8_next_char(at));
  return std::string(trim_blanks(name));
}

}  // namespace convtune
