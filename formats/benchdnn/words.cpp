#include "formats/benchdnn/words.h"

#include <algorithm>
#include <cctype>

#include "base/text.h"
#include "formats/benchdnn/shape.h"
#include "formats/common/pasted_text.h"
#include "formats/common/words.h"

namespace convtune::benchdnn {
namespace {

constexpr auto npos = std::string_view::npos;

bool is_digit_at(std::string_view text, std::size_t at) {
  return at < text.size() && std::isdigit(static_cast<unsigned char>(text[at])) != 0;
}

std::string_view take(std::string_view& line, std::size_t bytes) {
  const std::string_view taken = line.substr(0, bytes);
  line.remove_prefix(taken.size());
  return taken;
}

// Blanks, Markdown, brackets, quotes, HTML tags, and the backslash that continues a line.
void skip_marks(std::string_view& line) {
  constexpr std::string_view marks = "`\"'*_()[]{}<|,;\\";
  while (!line.empty()) {
    const auto tag_end = line[0] == '<' ? line.find_first_not_of("/abcdefghijklmnopqrstuvwxyz", 1) : npos;
    if (tag_end != npos && line[tag_end] == '>') {
      line.remove_prefix(tag_end + 1);
    } else if (static_cast<unsigned char>(line[0]) <= ' ' || marks.find(line[0]) != npos) {
      line.remove_prefix(1);
    } else {
      return;
    }
  }
}

std::string take_option(std::string_view& line) {
  std::size_t end = first_word(line).size();
  const auto equals = line.substr(0, end).find('=');
  const char opening = equals != npos && equals + 1 < end ? line[equals + 1] : ' ';
  const auto closing = opening == '"' || opening == '\'' ? line.find(opening, equals + 2) : npos;
  if (closing != npos) end = closing + first_word(line.substr(closing)).size();
  const std::size_t from = closing != npos ? closing : 0;
  std::string option(take(line, std::min(line.substr(0, end).find_first_of("`<#\\", from), end)));
  std::erase_if(option, [](char letter) { return letter == '"' || letter == '\''; });
  // A list may end with a comma, which adds the default to it.
  const bool is_list = equals != npos && !option.starts_with("--batch=");
  return option.substr(0, option.find_last_not_of(is_list ? ".;)]}*" : ".;)]}*,:") + 1);
}

// A name in quotes may hold anything. Before it, punctuation ends the shape unless a digit follows.
std::string take_shape(std::string_view& line) {
  const auto is_mark = [](unsigned char letter) { return std::isalnum(letter) == 0 && letter != '_'; };
  const std::size_t mark = std::ranges::find_if(line, is_mark) - line.begin();
  const auto name = line.substr(0, mark).find('n');
  if (name == npos) {
    const bool is_bad_number =
        is_digit_at(line, mark + 1) && std::string_view(" \t,|\"'").find(line[mark]) == npos;
    return std::string(is_bad_number ? take_word(line) : take(line, mark));
  }
  if (!line.substr(name + 1).starts_with('"')) {
    const std::string_view shape = line.substr(0, line.find_first_of(" \t`\"'<#,;\\"));
    return std::string(take(line, shape.find_last_not_of(".)]}*") + 1));
  }
  const auto closing = line.find('"', name + 2);
  if (closing == npos) return std::string(take_word(line));
  std::string shape(take(line, closing + 1));
  if (line.starts_with('*') && is_digit_at(line, 1))
    shape.insert(shape.size() - 1, take(line, line.find_first_not_of("0123456789", 1)));
  return shape;
}

// benchdnn prints each run again as a command, after __REPRO: or within a row that starts with perf.
bool is_program(std::string_view word) {
  const std::string name = lowercase(word);
  return name.ends_with("benchdnn") || name.ends_with("benchdnn.exe") || word == "REPRO:";
}

Word take_other(std::string_view& line, int64_t number) {
  const auto command = line.starts_with("perf,") ? first_word(line).find(",--") : npos;
  if (command != npos) return {Word::program, std::string(take(line, command)), number};
  const std::string word(take(line, line.find_first_of(" \t`\"'<}*")));
  return {is_program(word) ? Word::program : has_channels(word) ? Word::shape : Word::other, word, number};
}

void add_words(std::string_view line, int64_t number, std::vector<Word>& words) {
  for (skip_marks(line); !line.empty(); skip_marks(line)) {
    const bool names_an_issue = is_digit_at(line, 1) && !words.empty() && words.back().kind == Word::other;
    if (line[0] == '#' && !names_an_issue) {
      if (line.find("benchdnn --") != npos) words.push_back({Word::commented_command, {}, number});
      return;
    }
    if (line.starts_with("--") && line.size() > 2 && std::isalpha(static_cast<unsigned char>(line[2])) != 0) {
      words.push_back({Word::option, take_option(line), number});
    } else if (line.starts_with("-v") && is_digit_at(line, 2)) {
      words.push_back({Word::option, "--verbose=" + take_option(line).substr(2), number});
    } else if (starts_like_shape(line.substr(0, 3))) {
      words.push_back({Word::shape, take_shape(line), number});
    } else {
      words.push_back(take_other(line, number));
    }
  }
}

// A batch file continues a list on the next line, and a terminal wraps anywhere.
bool is_continued_by(const Word& last, std::string_view start) {
  constexpr std::size_t longest = 1 << 16;  // the word is read again for each line that it gains
  if (start.empty() || start[0] == '#' || start.starts_with("--") || last.text.size() > longest) return false;
  if (last.text.starts_with('-') && last.text.find('=') == npos) {
    const auto is_whole = [](std::string_view word) {
      return word == "--conv" || word == "--deconv" || word == "--reset";
    };
    const std::string joined = std::string(last.text).append(start);
    return !is_whole(last.text) && joined.starts_with("--") && (is_whole(joined) || start.find('=') != npos);
  }
  if (last.kind == Word::option) {
    const bool is_open = last.text.ends_with(',') || last.text.ends_with('+') || last.text.ends_with('=');
    const bool is_value = std::isalpha(static_cast<unsigned char>(start[0])) != 0 || is_digit_at(start, 0);
    return start.find_first_of(",+") == 0 ||
           (is_open && is_value && !starts_like_shape(start) && !is_program(start));
  }
  if (last.kind != Word::shape) return false;
  if (last.text.find('n') != npos) {
    const bool name_is_open = last.text.ends_with('n') || std::ranges::count(last.text, '"') == 1;
    return name_is_open && start.find('"') != npos && !has_channels(start);
  }
  const std::string_view entries = start.substr(0, start.find_first_of("n`\"'<.,\\"));
  const bool is_name = start.starts_with("n\"");
  return (is_name || (!entries.empty() && !parse_integer(start))) &&
         is_distinct_entries(std::string(last.text).append(entries));
}

}  // namespace

void for_each_line_of_words(std::string_view text,
                            const std::function<void(const std::vector<Word>&)>& visit) {
  std::vector<Word> words;
  for_each_line(text, [&](std::string_view raw, int64_t number) {
    std::string line = as_typed(raw);
    if (line.empty()) return;
    if (!words.empty() && is_continued_by(words.back(), first_word(line))) {
      line.insert(0, words.back().text);
      number = words.back().line;
      words.pop_back();
    } else if (!words.empty()) {
      visit(words);
      words.clear();
    }
    add_words(line, number, words);
  });
  if (!words.empty()) visit(words);
}

}  // namespace convtune::benchdnn
