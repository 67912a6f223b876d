#include "formats/csv/row_reader.h"

#include <fmt/core.h>

#include <algorithm>

#include "formats/common/limits.h"
#include "formats/common/messages.h"
#include "formats/common/unicode.h"

namespace convtune {

void CsvReader::skip_line() {
  rest_.remove_prefix(std::min(peek_line().size() + 1, rest_.size()));
  ++line_;
}

std::vector<std::string> CsvReader::read_row() {
  std::vector<std::string> cells;
  read_cells(cells);
  skip_line();
  return cells;
}

std::vector<std::string> CsvReader::peek_row() const {
  std::vector<std::string> cells;
  try {
    CsvReader(*this).read_cells(cells);
  } catch (const InputError&) {
    // If it is a row after all, read_row() names the fault.
  }
  return cells;
}

void CsvReader::read_cells(std::vector<std::string>& cells) {
  cells.push_back(read_cell());
  while (rest_.starts_with(separator_)) {
    if (cells.size() == import_limits::columns) {
      throw InputError(fmt::format("the row has more than {} cells, which is the limit.", cells.size()));
    }
    rest_.remove_prefix(1);
    cells.push_back(read_cell());
  }
}

std::string CsvReader::read_cell() {
  const auto take_plain = [&] {
    const auto end =
        std::find_if(rest_.begin(), rest_.end(), [&](char c) { return c == separator_ || c == '\n'; });
    const std::string_view plain(rest_.begin(), end);
    rest_.remove_prefix(plain.size());
    return trim_blanks(plain);
  };
  const std::string_view start = rest_;
  const std::string_view plain = take_plain();
  if (!plain.starts_with('"')) return std::string(plain);

  rest_ = start.substr(start.find('"') + 1);
  const std::string quoted = read_quoted();
  if (const std::string_view after = take_plain(); !after.empty()) {
    throw InputError(fmt::format("{} follows the closing quote of {}. Write a quote inside a cell as \"\".",
                                 excerpt(after), excerpt(quoted)));
  }
  return std::string(trim_blanks(quoted));
}

std::string CsvReader::read_quoted() {
  std::string cell;
  while (true) {
    const auto quote = rest_.find('"');
    if (quote == std::string_view::npos) {
      throw InputError(
          fmt::format("the quote before {} is never closed. Close or remove it.", excerpt(rest_)));
    }
    cell.append(rest_.substr(0, quote));
    rest_.remove_prefix(quote + 1);
    if (!rest_.starts_with('"')) break;
    cell += '"';
    rest_.remove_prefix(1);
  }
  line_ += std::count(cell.begin(), cell.end(), '\n');
  return cell;
}

}  // namespace convtune
