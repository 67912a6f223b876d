#include "cli/output/listing.h"

#include <fmt/core.h>

#include <algorithm>

#include "reports/table.h"

namespace convtune::cli {
namespace {

struct AsText {
  std::string operator()(std::monostate) const { return {}; }
  std::string operator()(bool value) const { return value ? "yes" : "no"; }
  std::string operator()(std::int64_t value) const { return std::to_string(value); }
  std::string operator()(std::optional<double> value) const {
    return value ? fmt::format("{:.2f}", *value) : "";
  }
  std::string operator()(const std::string& text) const { return text; }
  std::string operator()(const Config& config) const { return to_text(config); }
};

}  // namespace

std::string Listing::as_table() const {
  std::vector<std::size_t> shown;
  std::vector<Column> columns;
  for (std::size_t i = 0; i < fields_.size(); ++i) {
    if (std::ranges::count(json_only_, fields_[i]) > 0) continue;
    const auto holds_number = [i](const auto& row) {
      return std::holds_alternative<std::int64_t>(row[i]) ||
             std::holds_alternative<std::optional<double>>(row[i]);
    };
    shown.push_back(i);
    columns.push_back({fields_[i], std::ranges::any_of(rows_, holds_number)});
  }
  Table table(columns);
  for (const auto& row : rows_) {
    std::vector<std::string> cells;
    cells.reserve(shown.size());
    for (const std::size_t i : shown) cells.push_back(std::visit(AsText(), row[i]));
    table.add_row(cells);
  }
  return table.text();
}

Record Listing::as_record(const std::vector<Cell>& row) const {
  Record record;
  for (std::size_t i = 0; i < fields_.size(); ++i) record.emplace_back(fields_[i], row.at(i));
  return record;
}

void Listing::print(const std::string& format) const {
  if (format == "table") return fmt::print("{}", as_table());
  std::vector<Record> records;
  records.reserve(rows_.size());
  for (const auto& row : rows_) records.push_back(as_record(row));
  const Record header = as_record(std::vector<Cell>(fields_.size()));
  fmt::print("{}", render(records, from_name<Format>(format).value(), header));
}

}  // namespace convtune::cli
