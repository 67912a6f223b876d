#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/terminal_text.h"

namespace convtune {

struct Column {
  std::string title;
  bool right_aligned = false;
};

// Aligns rows for a terminal. Cells are UTF-8 in any script, and missing ones are empty.
class Table {
 public:
  Table(std::vector<Column> columns);
  void add_row(std::vector<std::string> cells);
  std::string text(std::optional<std::size_t> line_width = {}) const;

  // For more rows than memory may hold: first fit them all, and then print the header and their lines.
  void fit(const std::vector<std::string>& cells);
  // A cell of the last column that would pass `line_width` is cut short, so that rows do not wrap.
  std::string line(const std::vector<std::string>& cells, std::optional<std::size_t> line_width) const;
  std::string header(std::optional<std::size_t> line_width) const;

 private:
  std::vector<Column> columns_;
  std::vector<std::size_t> widths_;
  std::vector<std::vector<std::string>> rows_;
};

}  // namespace convtune
