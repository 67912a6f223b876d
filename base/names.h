#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>

namespace convtune {

// An enum gets its text form from a function `enum_names(Enum)` beside it, which lists the names in order.
template <class Enum>
constexpr std::string_view name_of(Enum value) {
  return enum_names(value).at(static_cast<std::size_t>(value));
}

template <class Enum>
constexpr std::optional<Enum> from_name(std::string_view name) {
  const auto names = enum_names(Enum{});
  for (std::size_t i = 0; i < names.size(); ++i) {
    if (name == names[i]) return static_cast<Enum>(i);
  }
  return std::nullopt;
}

// "a, b, c", for messages.
template <class Enum>
std::string all_names() {
  std::string text;
  for (const std::string_view name : enum_names(Enum{})) text.append(text.empty() ? "" : ", ").append(name);
  return text;
}

}  // namespace convtune
