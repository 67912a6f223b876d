#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace convtune {

std::string_view trim(std::string_view text);
std::string lowercase(std::string_view text);  // ASCII letters only
std::vector<std::string_view> split(std::string_view text, char separator);
std::string join(const std::vector<std::string>& parts, std::string_view separator);

// The whole text as a decimal integer; nothing if it is not one or does not fit.
std::optional<std::int64_t> parse_integer(std::string_view text);

// Shell-style matching with *, ? and [...].
bool matches_glob(const std::string& pattern, const std::string& text);

// Levenshtein distance, for "did you mean".
int edit_distance(std::string_view a, std::string_view b);

}  // namespace convtune
