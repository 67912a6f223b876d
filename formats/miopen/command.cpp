#include "formats/miopen/command.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>

#include "base/text.h"
#include "formats/common/messages.h"
#include "formats/common/words.h"

namespace convtune::miopen {
namespace {

constexpr std::string_view program_name = "MIOpenDriver";

bool is_flag(std::string_view word) {
  const auto name = word.find_first_not_of('-');
  return (name == 1 || name == 2) && word[name] != '>' && !parse_integer(word);
}

bool starts_shell_syntax(std::string_view word) {
  return word.find_first_of("#|>&;") == 0 || word.starts_with("2>");
}

// Stands for flags that are not shown, or is a piece of a number, or another thread's line of the log.
bool breaks_command(std::string_view word) {
  return word.find_first_of("$%") == 0 || word.substr(0, 4).find("...") != std::string_view::npos ||
         word.starts_with("MIOpen(") || parse_integer(word);
}

std::string_view unquoted(std::string_view word) {
  const bool is_quoted = word.size() > 2 && word.find_first_of("\"'") == 0 && word.back() == word[0];
  return is_quoted ? word.substr(1, word.size() - 2) : word;
}

// A command's last word may run into shell syntax, markup or the punctuation of a sentence.
std::string_view without_ending(std::string_view word) {
  if (word.starts_with("2>") || word.starts_with('#')) return {};
  const std::string_view marks = word.starts_with('$') ? "`\"';" : "`\"';|&<>()[]{}\\";
  const auto ends = [&](char letter) {
    return (letter & 0x80) != 0 || marks.find(letter) != std::string_view::npos;
  };
  word = {word.begin(), std::ranges::find_if(word, ends)};
  return word.ends_with("...") ? word : word.substr(0, word.find_last_not_of(".,:!?_~") + 1);
}

// The text from the end of `piece`, which lies within it.
std::string_view after(std::string_view piece, std::string_view text) { return {piece.end(), text.end()}; }

Command read_command(std::string_view operation, std::string_view text) {
  Command command{operation, {}, text};
  while (text.empty() || std::isspace(static_cast<unsigned char>(text[0])) != 0) {
    std::string_view flag = unquoted(take_word(text));
    if (!is_flag(flag)) break;
    const auto equals = flag.find('=');
    const std::string_view word =
        equals == std::string_view::npos ? take_word(text) : flag.substr(equals + 1);
    const bool is_quoted = unquoted(word) != word;
    const std::string_view value = is_quoted ? unquoted(word) : without_ending(word);
    if (value.empty() || !flag_name(value).empty()) break;
    command.arguments.push_back({flag.substr(0, equals), value});
    text = command.rest = after(is_quoted ? word : value, command.rest);
  }
  return command;
}

std::optional<Command> find_after_program(std::string_view part) {
  const auto program = part.rfind(program_name);
  if (program == std::string_view::npos) return std::nullopt;
  part.remove_prefix(program);
  take_word(part);
  const std::string_view word = first_word(part);
  const bool is_convolution = word.starts_with("conv");
  const std::string_view operation = is_convolution ? without_ending(word) : word;
  if (operation.empty()) return std::nullopt;
  Command command = read_command(operation, after(operation, part));
  const std::string_view next = first_word(command.rest);
  if (!command.arguments.empty() || is_flag(next)) return command;
  // A sentence that only mentions the command does not ask for the driver's default layer.
  const bool is_bare =
      next.empty() || (operation == word && (starts_shell_syntax(next) || breaks_command(next)));
  return is_convolution && is_bare ? std::optional(command) : std::nullopt;
}

// Lists of commands leave out the program's name, and scripts keep it in a variable. Within a line, only
// several flags tell the operation from another program's argument.
std::optional<Command> find_without_program(std::string_view part) {
  constexpr int telling_flags = 4;
  std::string_view previous;
  for (std::string_view word = take_word(part); !word.empty(); previous = word, word = take_word(part)) {
    const std::string_view operation = word.substr(word.find_last_of("`\"'(>") + 1);
    if (!operation.starts_with("conv") || is_flag(previous) || !is_flag(first_word(part))) continue;
    if (!previous.empty() && count_flags(part) < telling_flags) break;
    return read_command(operation, part);
  }
  return std::nullopt;
}

}  // namespace

std::vector<std::string_view> split_commands(std::string_view line) {
  std::vector<std::string_view> parts;
  std::size_t start = 0;
  std::size_t searched = 0;
  for (auto at = line.find(program_name); at != std::string_view::npos;
       at = line.find(program_name, searched)) {
    const auto gap = line.substr(searched, at - searched).find_last_of(" \t;&|#\"'`>");
    if (gap != std::string_view::npos) {
      const std::size_t path = searched + gap + 1;
      parts.push_back(line.substr(start, path - start));
      start = path;
    }
    searched = at + program_name.size();
  }
  parts.push_back(line.substr(start));
  return parts;
}

std::optional<Command> find_command(std::string_view part) {
  auto command = find_after_program(part);
  return command ? command : find_without_program(part);
}

void check_is_whole(const Command& command) {
  const std::string_view word = first_word(command.rest);
  if (word.empty() || starts_shell_syntax(word) || word.find_first_of("`\"')]}<") == 0) return;
  if (is_flag(word)) throw InputError(fmt::format("the flag {} has no value.", excerpt(word)));
  if (breaks_command(word) || count_flags(command.rest.substr(0, command.rest.find_first_of("`#|"))) > 0)
    throw InputError(fmt::format("{} stands where a flag should.", excerpt(word)));
}

int count_flags(std::string_view text) {
  int count = 0;
  for (std::string_view word = take_word(text); !word.empty(); word = take_word(text)) {
    if (flag_name(word.substr(word.starts_with('`') ? 1 : 0)).empty()) continue;
    const std::string_view value = without_ending(first_word(text));
    if (parse_integer(value) || (is_keyword(value) && !is_flag(value))) ++count;
  }
  return count;
}

}  // namespace convtune::miopen
