#include "base/csv_text.h"

#include <csv.h>

#include "base/text.h"

namespace convtune {
namespace {

// Looks past apostrophes, so that text which only looks guarded gets one more and comes back whole.
bool needs_guard(std::string_view text) {
  const std::size_t first = text.find_first_not_of("' \t\r\n");
  return first != std::string_view::npos &&
         std::string_view("=+-@").find(text[first]) != std::string_view::npos;
}

}  // namespace

std::string csv_cell(std::string_view text) {
  std::string cell = std::string(needs_guard(text) ? "'" : "").append(text);
  if (cell.find_first_of(",;\"\t\r\n") == std::string::npos && trim(cell) == cell) return cell;
  std::string quoted(2 * cell.size() + 2, 0);
  quoted.resize(csv_write(quoted.data(), quoted.size(), cell.data(), cell.size()));
  return quoted;
}

std::string unguard_cell(std::string_view cell) {
  return std::string(cell.starts_with('\'') && needs_guard(cell) ? cell.substr(1) : cell);
}

}  // namespace convtune
