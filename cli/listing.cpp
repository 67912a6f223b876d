#include "cli/listing.h"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/csv_text.h"
#include "base/text.h"
#include "reports/table.h"

namespace convtune::cli {
namespace {

using Json = nlohmann::ordered_json;

struct AsText {
  std::string operator()(std::monostate) const { return {}; }
  std::string operator()(bool value) const { return value ? "yes" : "no"; }
  std::string operator()(std::int64_t value) const { return std::to_string(value); }
  std::string operator()(double value) const { return fmt::format("{:.2f}", value); }
  std::string operator()(const std::string& text) const { return text; }
  std::string operator()(const Config& config) const { return to_text(config); }
};

struct AsJson {
  Json operator()(std::monostate) const { return nullptr; }
  Json operator()(const Config& config) const { return Json::parse(to_json(config)); }
  Json operator()(const auto& plain) const { return plain; }
};

}  // namespace

std::string Listing::as_table() const {
  std::vector<std::size_t> shown;
  std::vector<Column> columns;
  for (std::size_t i = 0; i < fields_.size(); ++i) {
    if (std::ranges::count(json_only_, fields_[i]) > 0) continue;
    const auto holds_number = [i](const auto& row) {
      return std::holds_alternative<std::int64_t>(row[i]) || std::holds_alternative<double>(row[i]);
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

std::string Listing::as_json() const {
  Json array = Json::array();
  for (const auto& row : rows_) {
    Json& object = array.emplace_back(Json::object());
    for (std::size_t i = 0; i < fields_.size(); ++i) object[fields_[i]] = std::visit(AsJson(), row[i]);
  }
  return array.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

std::string Listing::as_csv() const {
  std::string text = join(fields_, ",") + "\n";
  for (const auto& row : rows_) {
    for (std::size_t i = 0; i < row.size(); ++i)
      text.append(i > 0 ? "," : "").append(csv_cell(std::visit(AsText(), row[i])));
    text += '\n';
  }
  return text;
}

void Listing::print(const std::string& format) const {
  fmt::print("{}", format == "json" ? as_json() : format == "csv" ? as_csv() : as_table());
}

}  // namespace convtune::cli
