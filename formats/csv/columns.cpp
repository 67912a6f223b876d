#include "formats/csv/columns.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <map>

#include "base/text.h"
#include "formats/common/messages.h"
#include "formats/common/words.h"
#include "ops/spec.h"

namespace convtune {
namespace {

bool contains(const auto& keys, std::string_view key) { return std::ranges::count(keys, key) > 0; }

const std::vector<std::string>& known_keys() {
  static const std::vector<std::string> keys = [] {
    std::vector<std::string> all{"name", "count", "op"};
    all.insert(all.end(), spec_keys().begin(), spec_keys().end());
    return all;
  }();
  return keys;
}

// "Out Pad" is out_pad, also on two lines, and "Stride (h, w)" is stride. NumPy and gnuplot put a # before
// the first column.
std::string to_key(std::string_view title) {
  if (title.starts_with('#')) title.remove_prefix(1);
  std::string key;
  for (std::string_view word = take_word(title); !word.empty(); word = take_word(title)) {
    if (!key.empty() && (word[0] == '(' || word[0] == '[')) break;
    if (!key.empty() && !key.ends_with('_') && !key.ends_with('-') && word[0] != '_') key += '_';
    key += lowercase(word);
  }
  std::ranges::replace(key, '-', '_');
  return key;
}

bool has_remark(const std::string& title) { return title.find_first_of("([") != std::string::npos; }

bool looks_like(const std::string& title, const std::string& key) {
  static const std::map<std::string, std::string> other_words{{"batch", "n"},
                                                              {"batch_size", "n"},
                                                              {"in_channels", "c"},
                                                              {"out_channels", "k"},
                                                              {"kernel", "filter"},
                                                              {"kernel_size", "filter"},
                                                              {"filter_size", "filter"},
                                                              {"padding", "pad"},
                                                              {"output_padding", "out_pad"},
                                                              {"out_padding", "out_pad"},
                                                              {"activation", "act"},
                                                              {"data_type", "dtype"},
                                                              {"precision", "dtype"},
                                                              {"data_format", "layout"},
                                                              {"eps", "epsilon"},
                                                              {"g", "groups"}};
  if (const auto word = other_words.find(title); word != other_words.end()) return word->second == key;
  if (key.size() < 3 || title.size() > key.size() + 2) return false;
  if (title.size() == key.size() + 2 && title.starts_with(key + "_")) return true;  // stride_h
  const bool scrambled = std::is_permutation(title.begin(), title.end(), key.begin(), key.end());
  return edit_distance(title, key) <= (key.size() >= 6 || (scrambled && title[0] == key[0]) ? 2 : 1);
}

// "(3, 3)" and "[3, 3]", as PyTorch prints them, are 3x3.
std::string from_tuple(std::string_view tuple) {
  std::string value(trim(tuple.substr(1, tuple.size() - 2)));
  if (value.ends_with(',')) value.pop_back();
  std::ranges::replace(value, ',', 'x');
  return value;
}

// "1E+06" and "3.200000e+01", as spreadsheets and numpy.savetxt write whole numbers.
std::optional<int64_t> from_scientific(std::string text) {
  if (text.find_first_of("eE") == std::string::npos) return std::nullopt;
  std::ranges::replace(text, ',', '.');
  double number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  const bool is_whole =
      error == std::errc() && end == text.data() + text.size() && number == std::trunc(number);
  return is_whole && std::fabs(number) < 0x1p53 ? std::optional(static_cast<int64_t>(number)) : std::nullopt;
}

}  // namespace

bool is_workload_header(const std::vector<std::string>& cells) {
  const auto is_key = [](const std::string& cell) { return contains(known_keys(), to_key(cell)); };
  return std::ranges::count_if(cells, is_key) >= 3;
}

std::vector<std::string> column_keys(const std::vector<std::string>& header, int64_t line,
                                     Imported& imported) {
  std::vector<std::string> keys(header.size());
  std::vector<std::string> plain_keys;
  for (const std::string& title : header) {
    if (!has_remark(title) && contains(known_keys(), to_key(title))) plain_keys.push_back(to_key(title));
  }
  for (std::size_t i = 0; i < header.size(); ++i) {
    const std::string key = to_key(header[i]);
    // Beside "in", "in (MB)" is some other figure.
    if (!contains(known_keys(), key) || (has_remark(header[i]) && contains(plain_keys, key))) continue;
    if (contains(keys, key)) throw InputError(fmt::format("the column '{}' appears twice. Keep one.", key));
    keys[i] = key;
  }
  for (std::size_t i = 0; i < header.size(); ++i) {
    if (!keys[i].empty() || header[i].empty()) continue;
    for (const std::string& key : known_keys()) {
      if (!looks_like(to_key(header[i]), key) || contains(keys, key)) continue;
      throw InputError(fmt::format(
          "the column {} looks like a misspelt '{}'. Rename it to that, or to something unlike it "
          "to have it ignored.",
          excerpt(header[i]), key));
    }
    imported.warn(
        fmt::format("line {}: the column {} is ignored: it is not a key", line, excerpt(header[i])));
  }
  return keys;
}

bool holds_decimals(std::string_view key) {
  const auto step = from_name<StepKey>(key);
  return step ? declaration_of(*step).effect == Effect::activation
              : key == "epsilon" || key == "residual_factor";
}

std::string spec_value(std::string_view key, std::string_view cell) {
  std::string value(cell);
  if (holds_decimals(key)) {
    std::ranges::replace(value, ',', '.');
    return value;
  }
  if ((cell.starts_with('(') && cell.ends_with(')')) || (cell.starts_with('[') && cell.ends_with(']'))) {
    return from_tuple(cell);
  }
  if (const auto whole = from_scientific(value)) return std::to_string(*whole);
  const auto mark = cell.find_first_of(".,");
  if (mark == std::string_view::npos) return value;
  const std::string_view fraction = cell.substr(mark + 1);
  if (!parse_integer(cell.substr(0, mark)) || !is_digits(fraction)) return value;
  if (fraction.size() == 3) {
    throw InputError(
        fmt::format("{}={} is ambiguous: the '{}' may mark thousands or decimals. Write a whole number "
                    "without it, or one value per axis as in 3x3.",
                    key, cell, cell[mark]));
  }
  if (cell[mark] == ',' && (key == "pad" || key == "out_pad") && fraction == "0" && !cell.starts_with("0,")) {
    throw InputError(fmt::format("{0}={1} is ambiguous. Write {2} for every axis, or {2}x0 for two.", key,
                                 cell, cell.substr(0, mark)));
  }
  // A data frame writes 3.0 in a column that has an empty cell.
  return parse_integer(fraction) == 0 ? value.substr(0, mark) : value;
}

}  // namespace convtune
