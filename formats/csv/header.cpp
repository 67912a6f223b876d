#include "formats/csv/header.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.h"
#include "formats/common/limits.h"
#include "formats/common/words.h"
#include "formats/csv/columns.h"
#include "formats/csv/row_reader.h"

namespace convtune {
namespace {

constexpr std::string_view separators = ",;\t|";

bool names_an_op(std::string_view cell) { return from_name<Op>(lowercase(cell)).has_value(); }

// "64", "64.0", "3x3" or "3×3".
bool is_size(const std::string& cell) {
  return cell.find_first_of("0123456789") == 0 &&
         cell.find_first_not_of("0123456789.,xX\u00d7 ") == std::string::npos;
}

// Under --op a row names no op, but it still gives `in` and its channels.
bool has_layer_cells(const std::vector<std::string>& cells) {
  return is_layer_row(cells) || std::ranges::count_if(cells, is_size) >= 2;
}

}  // namespace

std::optional<WorkloadHeader> find_header(std::string_view text) {
  std::optional<WorkloadHeader> commented;
  for (CsvReader lines(text, ','); !lines.at_end() && lines.line() <= import_limits::header_line;
       lines.skip_line()) {
    // A heading in quotes may go on in the next line.
    const std::string_view rest = text.substr(lines.peek_line().data() - text.data());
    for (const char separator : separators) {
      if (!is_workload_header(CsvReader(rest, separator).peek_row())) continue;
      if (!is_comment(lines.peek_line())) return WorkloadHeader{lines.line(), separator};
      commented = WorkloadHeader{lines.line(), separator};
    }
  }
  return commented;
}

std::string header_limit_met(std::string_view text) {
  for (CsvReader lines(text, ','); !lines.at_end(); lines.skip_line()) {
    if (lines.line() > import_limits::header_line) {
      return fmt::format(" (a CSV header must be within the first {} lines, which is the limit)",
                         import_limits::header_line);
    }
    const std::string_view line = lines.peek_line();
    for (const char separator : separators) {
      if (std::ranges::count(line, separator) < int64_t{import_limits::columns}) continue;
      return fmt::format(" (as CSV, line {} has more than {} cells, which is the limit)", lines.line(),
                         import_limits::columns);
    }
  }
  return {};
}

bool has_workload_rows(std::string_view text, WorkloadHeader header) {
  for (CsvReader lines(text, header.separator); !lines.at_end(); lines.skip_line()) {
    if (lines.line() > header.line && !is_comment(lines.peek_line()) && has_layer_cells(lines.peek_row()))
      return true;
  }
  return false;
}

bool is_comment(std::string_view line) { return trim(line).starts_with('#'); }

bool is_layer_row(const std::vector<std::string>& cells) {
  return std::ranges::any_of(cells, names_an_op) && std::ssize(cells) - std::ranges::count(cells, "") >= 3;
}

bool may_be_layer(std::string_view line) {
  line.remove_prefix(std::min(line.find_first_not_of("# \t"), line.size()));
  const auto is_row = [&](char separator) { return has_layer_cells(CsvReader(line, separator).peek_row()); };
  if (std::ranges::any_of(separators, is_row)) return true;
  return names_an_op(take_word(line)) && take_word(line).find('=') != std::string_view::npos;
}

}  // namespace convtune
