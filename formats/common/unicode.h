#pragma once

#include <string>
#include <string_view>

namespace convtune {

// A text file's bytes as UTF-8 with \n at the ends of lines and no terminal codes.
// UTF-16 needs its byte-order mark. Throws InputError if it is damaged.
std::string decode_text(std::string bytes);

bool is_utf8(std::string_view text);

// Like trim(), but also for the blanks beyond ASCII.
std::string_view trim_blanks(std::string_view text);

// Trimmed UTF-8 on one line: control characters become spaces, and invalid bytes U+FFFD.
std::string to_name(std::string_view text);

}  // namespace convtune
