#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/terminal_text.h"

namespace convtune {

struct Column {
  std::string title;
  bool right_aligned = false;
};

// Aligned text for a terminal. Cells are UTF-8 in any script.
class Table {
 public:
  Table(std::vector<Column> columns);
  // Missing cells are empty.
  void add_row(std::vector<std::string> cells);
  // A last cell that would pass `line_width` is cut short, so that rows do not wrap.
  std::string text(std::optional<std::size_t> line_width = {}) const;

 private:
  std::vector<Column> columns_;
  std::vector<std::vector<std::string>> rows_;
};

}  // namespace convtune
