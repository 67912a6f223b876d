#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace convtune {

// The text with whatever would steer a terminal, and bytes that are not UTF-8, written as \xNN.
std::string printable(std::string_view text);

// The same, but line ends stay.
std::string printable_lines(std::string_view text);

// The start of a user's text in quotes, safe to print on one line.
std::string excerpt(std::string_view text);

// Whether a terminal would obey the letter instead of showing it.
bool steers_terminal(char32_t letter);

// The terminal cells that printable(text) takes.
std::size_t printed_width(std::string_view text);

// The width of the terminal on standard output; nothing for a file or a pipe.
std::optional<std::size_t> terminal_width();

// One word of a command for the user to paste: in quotes, unless a shell would leave it as it is.
std::string shell_word(std::string_view text);

}  // namespace convtune
