#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/integers.h"

namespace convtune {

// Splits text whose lines end in \n into rows of cells, as RFC 4180 quotes them. Cells come without the
// blanks around them.
class CsvReader {
 public:
  CsvReader(std::string_view text, char separator) : rest_(text), separator_(separator) {}

  bool at_end() const { return rest_.empty(); }
  // The number and the text of the line on which the next row starts.
  int64_t line() const { return line_; }
  std::string_view peek_line() const { return rest_.substr(0, rest_.find('\n')); }

  void skip_line();
  // Throws InputError if a quote is not closed.
  std::vector<std::string> read_row();
  // The next row, which may be prose, as far as it keeps to the rules of quoting and to the limit on columns.
  std::vector<std::string> peek_row() const;

 private:
  void read_cells(std::vector<std::string>& cells);

  std::string_view rest_;
  char separator_;
  int64_t line_ = 1;
};

}  // namespace convtune
