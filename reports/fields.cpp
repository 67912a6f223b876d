#include "reports/fields.h"

#include <fmt/core.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "base/csv_text.h"
#include "base/text.h"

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

struct AsCsv {
  std::string operator()(std::monostate) const { return {}; }
  std::string operator()(const std::string& text) const { return csv_cell(text); }
  std::string operator()(std::int64_t number) const { return std::to_string(number); }
  std::string operator()(std::optional<double> number) const {
    return number && std::isfinite(*number) ? fmt::format("{}", *number) : "";
  }
  std::string operator()(bool flag) const { return flag ? "1" : "0"; }
  std::string operator()(const Config& config) const { return csv_cell(to_text(config)); }
};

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
    line += json ? std::visit(AsJson{}, entry.second) : std::visit(AsCsv{}, entry.second);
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

}  // namespace convtune
