#include "formats/unicode.h"

#include <algorithm>
#include <boost/locale/encoding_utf.hpp>

namespace convtune {
namespace {

using boost::locale::conv::utf_to_utf;

std::string without_invalid_bytes(std::string_view text) {
  return utf_to_utf<char>(text.data(), text.data() + text.size());
}

std::string from_utf16(std::string_view bytes, int high_byte) {
  std::u16string units(bytes.size() / 2, 0);
  for (std::size_t i = 0; i < units.size(); ++i) {
    units[i] = static_cast<unsigned char>(bytes[2 * i + high_byte]) << 8 |
               static_cast<unsigned char>(bytes[2 * i + 1 - high_byte]);
  }
  return utf_to_utf<char>(units);
}

}  // namespace

std::string decode_text(std::string_view bytes) {
  std::string text = bytes.starts_with("\xff\xfe")   ? from_utf16(bytes, 1)
                     : bytes.starts_with("\xfe\xff") ? from_utf16(bytes, 0)
                                                     : std::string(bytes);
  if (text.starts_with("\ufeff")) text.erase(0, 3);
  std::size_t kept = 0;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (text[i] != '\r' || text[i + 1] != '\n') text[kept++] = text[i] == '\r' ? '\n' : text[i];
  }
  text.resize(kept);
  return text;
}

bool is_utf8(std::string_view text) { return without_invalid_bytes(text).size() == text.size(); }

}  // namespace convtune
