#include "formats/common/unicode.h"

#include <algorithm>
#include <array>
#include <boost/locale/encoding_utf.hpp>

#include "base/terminal_text.h"

namespace convtune {
namespace {

using boost::locale::conv::utf_to_utf;

bool is_utf16(std::string_view bytes) {
  return bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff");
}

std::string from_utf16(std::string_view bytes) {
  const int high_byte = bytes[0] == '\xff' ? 1 : 0;
  std::u16string units(bytes.size() / 2, 0);
  for (std::size_t i = 0; i < units.size(); ++i) {
    units[i] = static_cast<unsigned char>(bytes[2 * i + high_byte]) << 8 |
               static_cast<unsigned char>(bytes[2 * i + 1 - high_byte]);
  }
  return utf_to_utf<char>(units);
}

// A log that was saved from a terminal keeps its codes for colours, the cursor and the window's title.
std::size_t terminal_code_bytes(std::string_view text) {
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
  std::string text = is_utf16(bytes) ? from_utf16(bytes) : std::move(bytes);
  if (text.starts_with("\ufeff")) text.erase(0, 3);
  std::size_t kept = 0;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (const std::size_t code = terminal_code_bytes(std::string_view(text).substr(i))) {
      i += code - 1;
    } else if (text[i] != '\r' || text[i + 1] != '\n') {
      text[kept++] = text[i] == '\r' ? '\n' : text[i];
    }
  }
  text.resize(kept);
  return text;
}

bool is_utf8(std::string_view text) {
  return utf_to_utf<char>(text.data(), text.data() + text.size()).size() == text.size();
}

// Text pasted from web pages brings no-break and zero-width spaces, and joined files a byte-order mark.
std::string_view trim_blanks(std::string_view text) {
  constexpr auto blanks =
      std::to_array<std::string_view>({" ", "\t", "\n", "\u00a0", "\u200b", "\u202f", "\u3000", "\ufeff"});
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
  std::u32string name = utf_to_utf<char32_t>(text.data(), text.data() + text.size());
  std::replace_if(name.begin(), name.end(), steers_terminal, U' ');
  return std::string(trim_blanks(utf_to_utf<char>(name)));
}

}  // namespace convtune
