#include "formats/miopen/reader.h"

#include <fmt/core.h>

#include <algorithm>
#include <boost/algorithm/string/replace.hpp>
#include <set>

#include "base/text.h"
#include "formats/common/messages.h"
#include "formats/common/pasted_text.h"
#include "formats/common/words.h"
#include "formats/miopen/command.h"

namespace convtune {
namespace miopen {
namespace {

// Also without Markdown's emphasis, and without the marks by which other shells continue a line, or which
// are left where continued lines have become one.
std::string plain_line(std::string_view line) {
  std::string plain = as_typed(line);
  std::ranges::replace(plain, '*', ' ');
  boost::replace_all(plain, " \\ ", " ");
  if (plain.ends_with(" ^") || plain.ends_with(" `")) plain.pop_back();
  return std::string(trim(plain));
}

std::string_view last_word(std::string_view text) { return text.substr(text.find_last_of(" \t") + 1); }

// A mail program or a terminal wraps a long command without a mark, even within a word. Returns what to put
// between the lines, if the second gives the command flags that it does not have yet.
std::optional<std::string_view> wrap_between(std::string_view line, std::string_view next) {
  const std::string_view part = split_commands(line).back();
  const auto command = find_command(part);
  if (!command || trim(command->rest).find_first_of(" \t") != std::string_view::npos) return std::nullopt;
  const std::string_view end = last_word(part), start = first_word(next);
  const bool splits_keyword = is_keyword(std::string(end).append(start));
  const std::string_view gap = splits_keyword || (parse_integer(end) && parse_integer(start)) ? "" : " ";

  const std::string joined = std::string(part).append(gap).append(next);
  const auto whole = find_command(split_commands(joined).front());
  if (!whole) return std::nullopt;
  std::set<std::string_view> given;
  bool has_more = splits_keyword;
  for (std::size_t i = 0; i < whole->arguments.size(); ++i) {
    const std::string_view name = flag_name(whole->arguments[i].flag);
    if (name.empty()) continue;
    const bool is_new = given.insert(name).second;
    if (i < command->arguments.size()) continue;
    if (!is_new) return std::nullopt;
    has_more = true;
  }
  // The next line may in turn be cut before a value, or within a flag.
  const std::string_view rest = trim(whole->rest), cut_flag = flag_name(rest);
  has_more |= cut_flag.empty() ? gap.empty() && rest.starts_with('-') : !given.contains(cut_flag);
  return has_more ? std::optional(gap) : std::nullopt;
}

class LogReader {
 public:
  void add_line(std::string_view raw, int64_t number) {
    const std::string line = plain_line(raw);
    if (held_.ends_with('\\')) {
      if (line.empty()) return;  // a paste may double the line ends
      held_.back() = ' ';
      held_ += line;
    } else if (const auto gap = wrap_between(held_, line)) {
      held_.append(*gap).append(line);
    } else {
      if (read_held() && parse_integer(line)) {
        imported_.warn(fmt::format("line {}: {} is ignored. If it ends the line above, join the two", number,
                                   excerpt(line)));
      }
      held_ = line;
      first_line_ = number;
    }
  }

  Imported finish() && {
    read_held();
    return std::move(imported_);
  }

 private:
  // Returns whether it has a command.
  bool read_held() {
    bool in_comment = held_.starts_with('#');
    bool found = false;
    for (const std::string_view part : split_commands(held_)) {
      const auto command = find_command(part);
      if (!command) continue;
      found = true;
      if (in_comment) {
        imported_.skip("command behind a #");
      } else {
        add_command(*command);
        in_comment = part.find(" #") != std::string_view::npos;
      }
    }
    if (found || held_.empty()) return found;
    imported_.skip("line without a command");
    if (!in_comment && count_flags(held_) >= 2) {
      imported_.warn(fmt::format("line {}: the flags in {} belong to no command, and are ignored",
                                 first_line_, excerpt(held_)));
    }
    return false;
  }

  void add_command(const Command& command) {
    const auto dtype = type_of(command.operation);
    if (!dtype) return imported_.skip(excerpt(command.operation) + " command");
    std::vector<Problem> problems;
    try {
      check_is_whole(command);
      problems = layers_of(command.arguments, *dtype, imported_);
    } catch (const InputError& error) {
      imported_.skip_malformed(fmt::format("line {}", first_line_), error.what());
    }
    for (const Problem& problem : problems) imported_.merge({.problem = problem});
  }

  std::string held_;  // a line that the next may continue
  int64_t first_line_ = 0;
  Imported imported_;
};

}  // namespace
}  // namespace miopen

bool is_miopen(std::string_view text) {
  bool found = false;
  for_each_line(text, [&](std::string_view line, int64_t) {
    if (found ||
        (line.find("conv") == std::string_view::npos && line.find("MIOpen") == std::string_view::npos))
      return;
    const std::string plain = miopen::plain_line(line);
    // A line that is continued may end before its first flag.
    const std::string_view start =
        std::string_view(plain).substr(0, plain.size() - (plain.ends_with('\\') ? 1 : 0));
    for (const std::string_view part : miopen::split_commands(start))
      found = found || miopen::find_command(part);
  });
  return found;
}

Imported read_miopen(std::string_view text) {
  miopen::LogReader reader;
  for_each_line(text, [&](std::string_view line, int64_t number) { reader.add_line(line, number); });
  return std::move(reader).finish();
}

}  // namespace convtune
