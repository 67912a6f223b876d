#include "reports/table.h"

#include <fmt/core.h>

#include <algorithm>

namespace convtune {
namespace {

// Leaves enough to be of use, even where that wraps.
std::string shortened(std::string text, std::size_t start, std::size_t line_width) {
  constexpr std::size_t least_room = 12;
  const std::size_t room = std::max(line_width, start + least_room) - start;
  if (printed_width(text) <= room) return text;
  while (printed_width(text) >= room) text.pop_back();
  return text + "…";
}

}  // namespace

Table::Table(std::vector<Column> columns) : columns_(std::move(columns)), rows_(1) {
  for (const Column& column : columns_) rows_.front().push_back(column.title);
}

void Table::add_row(std::vector<std::string> cells) {
  cells.resize(columns_.size());
  rows_.push_back(std::move(cells));
}

std::string Table::text(std::optional<std::size_t> line_width) const {
  std::vector<std::size_t> widths(columns_.size());
  for (const auto& row : rows_) {
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], printed_width(row[i]));
  }
  std::string text;
  for (const auto& row : rows_) {
    std::string line;
    for (std::size_t i = 0; i < row.size(); ++i) {
      const bool may_cut = line_width && i + 1 == row.size();
      const std::string cell =
          printable(may_cut ? shortened(row[i], printed_width(line), *line_width) : row[i]);
      const std::string padding(widths[i] - printed_width(row[i]), ' ');
      line.append(columns_[i].right_aligned ? padding + cell : cell + padding).append("  ");
    }
    text.append(line, 0, line.find_last_not_of(' ') + 1).push_back('\n');
  }
  return text;
}

}  // namespace convtune
