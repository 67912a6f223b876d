#include "reports/fields.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/csv_text.h"
#include "base/text.h"
#include "reports/table.h"

namespace convtune {
namespace {

struct AsJson {
  std::string operator()(std::monostate) const { return "null"; }
  std::string operator()(const std::string& text) const {
    return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  }
  std::string operator()(std::int64_t number) const { return std::to_string(number); }
  std::string operator()(std::optional<double> number) const {
    return number ? nlohmann::json(*number).dump() : "null";
  }
  std::string operator()(bool flag) const { return flag ? "true" : "false"; }
  std::string operator()(const Config& config) const { return to_json(config); }
};

struct AsText {
  std::string operator()(std::monostate) const { return {}; }
  std::string operator()(const std::string& text) const { return text; }
  std::string operator()(std::int64_t number) const { return std::to_string(number); }
  std::string operator()(std::optional<double> number) const {
    return number && std::isfinite(*number) ? fmt::format("{}", *number) : "";
  }
  std::string operator()(bool flag) const { return flag ? "1" : "0"; }
  std::string operator()(const Config& config) const { return to_text(config); }
};

bool is_number(const Field& field) {
  return std::holds_alternative<std::int64_t>(field) || std::holds_alternative<std::optional<double>>(field);
}

std::string as_csv(const Field& field) {
  const std::string text = std::visit(AsText{}, field);
  return is_number(field) ? text : csv_cell(text);
}

}  // namespace

RecordWriter::RecordWriter(Format format, const Record& sample, TextSink sink)
    : format_(format), sink_(std::move(sink)) {
  if (format_ == Format::json) return;
  std::vector<std::string> names;
  for (const auto& entry : sample) names.emplace_back(entry.first);
  sink_(join(names, ",") + '\n');
}

void RecordWriter::add(const Record& record) {
  const bool json = format_ == Format::json;
  std::string line = !json ? "" : is_empty_ ? "[\n  {" : ",\n  {";
  for (const auto& entry : record) {
    if (&entry != &record.front()) line += json ? ", " : ",";
    if (json) line.append("\"").append(entry.first).append("\": ");
    line += json ? std::visit(AsJson{}, entry.second) : as_csv(entry.second);
  }
  sink_(line += json ? '}' : '\n');
  is_empty_ = false;
}

void RecordWriter::finish() {
  if (format_ == Format::json) sink_(is_empty_ ? "[]\n" : "\n]\n");
}

std::string render(const std::vector<Record>& records, Format format, const Record& sample) {
  std::string text;
  RecordWriter writer(format, sample, [&](std::string_view part) { text += part; });
  for (const Record& record : records) writer.add(record);
  writer.finish();
  return text;
}

Record Listing::named(std::vector<Field> fields) const {
  Record record;
  for (std::size_t i = 0; i < names_.size(); ++i) record.emplace_back(names_[i], std::move(fields.at(i)));
  return record;
}

std::string Listing::table() const {
  std::vector<Column> columns;
  std::vector<std::vector<std::string>> rows(records_.size());
  for (std::size_t i = 0; i < names_.size(); ++i) {
    if (std::ranges::count(not_in_table_, names_[i]) > 0) continue;
    Column& column = columns.emplace_back(Column{std::string(names_[i])});
    for (std::size_t row = 0; row < rows.size(); ++row) {
      column.right_aligned |= is_number(records_[row][i].second);
      rows[row].push_back(std::visit(AsText{}, records_[row][i].second));
    }
  }
  Table aligned(columns);
  for (auto& row : rows) aligned.add_row(std::move(row));
  return aligned.text();
}

void Listing::print(std::string_view format) const {
  const Format chosen = from_name<Format>(format).value();
  const Record sample = named(std::vector<Field>(names_.size()));
  fmt::print("{}", chosen == Format::table ? table() : render(records_, chosen, sample));
}

}  // namespace convtune
