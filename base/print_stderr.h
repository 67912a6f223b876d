#pragma once

#include <fmt/core.h>

#include <cstdio>
#include <string>
#include <utility>

namespace convtune {

// Prints on standard error. Unlike fmt::print it does not throw, so the work outlasts a full log or a closed
// terminal.
template <class... Arguments>
void print_stderr(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  const std::string text = fmt::format(format, std::forward<Arguments>(arguments)...);
  std::fwrite(text.data(), 1, text.size(), stderr);
}

}  // namespace convtune
