#include "formats/common/pasted_text.h"

#include <algorithm>
#include <array>

#include "base/text.h"

namespace convtune {
namespace {

// clang-format off
constexpr auto replacements = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"\u00a0", " "},  {"\u2002", " "},  {"\u2003", " "},  {"\u2009", " "},  {"\u202f", " "}, {"\u3000", " "},
    {"\u00ad", ""},   {"\u200b", ""},   {"\u200e", ""},   {"\u2060", ""},   {"\ufeff", ""},
    {"\u201c", "\""}, {"\u201d", "\""}, {"\u201e", "\""}, {"\u2018", "'"},  {"\u2019", "'"},
    {"\u2010", "-"},  {"\u2011", "-"},  {"\u2212", "-"},  {"\u2026", "..."},
    {"&nbsp;", " "},  {"&quot;", "\""}, {"&#39;", "'"},   {"&gt;", ">"},    {"&lt;", "<"},   {"&amp;", "&"},
    {"\\_", "_"},     {"\\*", "*"},     {"\\-", "-"},     {"\\\"", "\""},
    {"\\#", "#"},     {"\\$", "$"},     {"\\!", "!"},     {"\\;", ";"},     {"\\'", "'"}});
// clang-format on

constexpr std::string_view en_dash = "\u2013", em_dash = "\u2014";

// Editors make a long dash of one hyphen or of two. Only a flag of one letter, or a number, had one.
std::string_view hyphens_before(std::string_view rest) {
  const std::string_view word = rest.substr(0, rest.find_first_of(" \t"));
  return word.size() <= 1 || word[0] == '-' || parse_integer(word) ? "-" : "--";
}

// A quoted reply, a shell's second prompt, or an added line of a diff.
std::string_view without_margin(std::string_view line) {
  while ((line = trim(line)).starts_with('>') || line.starts_with("+ ")) line.remove_prefix(1);
  return line;
}

}  // namespace

std::string as_typed(std::string_view line) {
  const auto may_change = [](unsigned char letter) {
    return letter >= 0x80 || letter == '&' || letter == '\\';
  };
  std::string typed;
  while (true) {
    const std::size_t plain = std::ranges::find_if(line, may_change) - line.begin();
    typed += line.substr(0, plain);
    line.remove_prefix(plain);
    if (line.empty()) return std::string(without_margin(typed));
    const auto* found =
        std::ranges::find_if(replacements, [&](const auto& each) { return line.starts_with(each.first); });
    const bool starts_word = typed.empty() || typed.back() == ' ' || typed.back() == '\t';
    if (found != replacements.end()) {
      line.remove_prefix(found->first.size());
      typed += found->second;
    } else if (starts_word && (line.starts_with(en_dash) || line.starts_with(em_dash))) {
      while (line.starts_with(en_dash) || line.starts_with(em_dash)) line.remove_prefix(en_dash.size());
      typed += hyphens_before(line);
    } else {
      typed += line[0];
      line.remove_prefix(1);
    }
  }
}

}  // namespace convtune
