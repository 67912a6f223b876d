#include "reports/table.h"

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

Table::Table(std::vector<Column> columns) : columns_(std::move(columns)) {
  for (const Column& column : columns_) widths_.push_back(printed_width(column.title));
}

void Table::fit(const std::vector<std::string>& cells) {
  for (std::size_t i = 0; i < cells.size(); ++i)
    widths_.at(i) = std::max(widths_.at(i), printed_width(cells[i]));
}

std::string Table::line(const std::vector<std::string>& cells, std::optional<std::size_t> line_width) const {
  std::string text;
  for (std::size_t i = 0; i < cells.size(); ++i) {
    const bool may_cut = line_width && i + 1 == columns_.size();
    const std::string cell =
        printable(may_cut ? shortened(cells[i], printed_width(text), *line_width) : cells[i]);
    const std::string padding(widths_.at(i) - std::min(widths_.at(i), printed_width(cells[i])), ' ');
    text.append(columns_[i].right_aligned ? padding + cell : cell + padding).append("  ");
  }
  return text.substr(0, text.find_last_not_of(' ') + 1) + '\n';
}

std::string Table::header(std::optional<std::size_t> line_width) const {
  std::vector<std::string> titles;
  titles.reserve(columns_.size());
  for (const Column& column : columns_) titles.push_back(column.title);
  return line(titles, line_width);
}

void Table::add_row(std::vector<std::string> cells) {
  fit(cells);
  rows_.push_back(std::move(cells));
}

std::string Table::text(std::optional<std::size_t> line_width) const {
  std::string text = header(line_width);
  for (const auto& row : rows_) text += line(row, line_width);
  return text;
}

}  // namespace convtune
