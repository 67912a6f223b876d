#include "variants/user/declaration_lines.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.h"
#include "device/kernel_file.h"

namespace convtune::user {
namespace {

constexpr std::size_t most_lines = 200;

// Editors start each line of a comment with a star.
std::string_view without_star(std::string_view line) {
  return line.starts_with('*') ? trim(line.substr(1)) : line;
}

}  // namespace

InputError error_at(const std::string& path, int line, std::string_view message) {
  return InputError{fmt::format("{}:{}: {}", path, line, message)};
}

DeclarationLines declaration_lines(std::string_view source, const std::string& path) {
  const std::vector<std::string_view> all = split(source, '\n');
  const auto number_of = [&](auto line) { return static_cast<int>(line - all.begin()) + 1; };
  const auto first = std::ranges::find_if(all, opens_declaration);
  if (first == all.end()) {
    throw InputError(
        fmt::format("{} has no declaration. Add a comment whose first line is `/* convtune` "
                    "alone; docs/own-kernel.md shows one.",
                    path));
  }
  if (const auto second = std::find_if(first + 1, all.end(), opens_declaration); second != all.end())
    throw error_at(path, number_of(second),
                   "this is a second declaration. Give each kernel a file of its own.");

  DeclarationLines found{number_of(first)};
  bool continued = false, starred = false;
  for (auto line = first + 1; line != all.end(); ++line) {
    const auto end = line->find("*/");
    std::string_view text = trim(line->substr(0, std::min(end, line->find("//"))));
    // A line that goes on may start with a multiplication.
    if (!continued) starred = text.starts_with('*');
    if (starred) text = without_star(text);
    if (!continued && !text.empty()) found.lines.push_back({number_of(line)});
    continued = text.ends_with('\\');
    if (continued) text.remove_suffix(1);
    if (!text.empty()) found.lines.back().text.append(trim(text)).append(continued ? " " : "");
    if (found.lines.size() > most_lines)
      throw error_at(path, number_of(line),
                     fmt::format("a declaration has at most {} lines. Is its `*/` missing?", most_lines));
    if (end != std::string_view::npos) return found;
  }
  throw error_at(path, found.start, "the declaration never ends. Close it with `*/`.");
}

}  // namespace convtune::user
