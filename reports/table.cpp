#include "reports/table.h"

#include <fmt/core.h>

#include <algorithm>
#include <clocale>
#include <cwchar>

namespace convtune {
namespace {

struct Shown {
  std::string text;
  std::size_t width = 0;  // in terminal cells
};

// These reorder the rest of the line.
bool is_direction_control(wchar_t letter) {
  return (letter >= 0x202a && letter <= 0x202e) || (letter >= 0x2066 && letter <= 0x2069);
}

Shown show(std::string_view text) {
  static const locale_t utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  const locale_t previous = uselocale(utf8);
  Shown shown;
  while (!text.empty()) {
    wchar_t letter = 0;
    std::mbstate_t state{};
    const std::size_t length = std::mbrtowc(&letter, text.data(), text.size(), &state);
    const int width = letter == 0 || is_direction_control(letter) ? -1 : wcwidth(letter);
    const std::string escape = width < 0 ? fmt::format("\\x{:02x}", static_cast<unsigned char>(text[0])) : "";
    shown.text += width < 0 ? escape : text.substr(0, length);
    shown.width += width < 0 ? escape.size() : width;
    text.remove_prefix(width < 0 ? 1 : length);
  }
  uselocale(previous);
  return shown;
}

}  // namespace

std::string printable(std::string_view text) { return show(text).text; }

Table::Table(std::vector<Column> columns) : columns_(std::move(columns)), rows_(1) {
  for (const Column& column : columns_) rows_.front().push_back(column.title);
}

void Table::add_row(std::vector<std::string> cells) {
  cells.resize(columns_.size());
  rows_.push_back(std::move(cells));
}

std::string Table::text() const {
  std::vector<std::size_t> widths(columns_.size());
  for (const auto& row : rows_) {
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], show(row[i]).width);
  }
  std::string text;
  for (const auto& row : rows_) {
    std::string line;
    for (std::size_t i = 0; i < row.size(); ++i) {
      const Shown cell = show(row[i]);
      const std::string padding(widths[i] - cell.width, ' ');
      line.append(columns_[i].right_aligned ? padding + cell.text : cell.text + padding).append("  ");
    }
    text.append(line, 0, line.find_last_not_of(' ') + 1).push_back('\n');
  }
  return text;
}

}  // namespace convtune
