#include "formats/csv/row_reader.h"

#include <csv.h>
#include <fmt/core.h>

#include <algorithm>
#include <memory>

#include "formats/common/limits.h"
#include "formats/common/messages.h"
#include "formats/common/unicode.h"

namespace convtune {
namespace {

void add_cell(void* text, std::size_t size, void* cells) {
  static_cast<std::vector<std::string>*>(cells)->emplace_back(trim_blanks({static_cast<char*>(text), size}));
}

}  // namespace

void CsvReader::skip_line() {
  rest_.remove_prefix(std::min(peek_line().size() + 1, rest_.size()));
  ++line_;
}

std::vector<std::string> CsvReader::read_row() {
  std::vector<std::string> cells;
  read_cells(cells);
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
  csv_parser parser{};
  csv_init(&parser, 0);
  const std::unique_ptr<csv_parser, decltype(&csv_free)> owner(&parser, csv_free);
  csv_set_delim(&parser, separator_);
  csv_set_blk_size(&parser, 1024);

  // In pieces, to stop at the row's end, and to be strict only after a quote: 3" is a plain cell's text.
  const std::string piece_ends{separator_, '"', '\n'};
  std::string_view cell = rest_;
  for (bool row_ended = false; !row_ended && !rest_.empty();) {
    const std::string_view piece =
        rest_.substr(0, std::min(rest_.find_first_of(piece_ends), rest_.size()) + 1);
    const std::size_t cells_before = cells.size();
    csv_set_opts(&parser, parser.quoted != 0 ? CSV_STRICT : 0);
    if (csv_parse(&parser, piece.data(), piece.size(), add_cell, nullptr, &cells) != piece.size()) {
      throw InputError(fmt::format("{} follows the closing quote of {}. Write a quote inside a cell as \"\".",
                                   excerpt(trim_blanks(piece.substr(0, piece.find_first_of(piece_ends, 1)))),
                                   excerpt(trim_blanks(cell.substr(0, cell.size() - rest_.size())))));
    }
    rest_.remove_prefix(piece.size());
    if (piece.ends_with('\n')) row_ended = parser.quoted == 0;
    if (piece.ends_with('\n') && !row_ended) ++line_;
    if (cells.size() > cells_before) cell = rest_;
    if (cells.size() == import_limits::columns && !row_ended)
      throw InputError(fmt::format("the row has more than {} cells, which is the limit.", cells.size()));
  }
  csv_set_opts(&parser, CSV_STRICT | CSV_STRICT_FINI);
  if (csv_fini(&parser, add_cell, nullptr, &cells) != 0) {
    throw InputError(fmt::format("the quote before {} is never closed. Close or remove it.",
                                 excerpt(cell.substr(cell.find('"') + 1))));
  }
  if (cells.empty()) cells.emplace_back();
  ++line_;
}

}  // namespace convtune
