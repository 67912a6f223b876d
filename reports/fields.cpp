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

std::string json_array(const std::vector<Record>& records) {
  std::vector<std::string> objects;
  for (const Record& record : records) {
    std::vector<std::string> members;
    for (const auto& [name, field] : record) {
      members.push_back(fmt::format("\"{}\": {}", name, std::visit(AsJson{}, field)));
    }
    objects.push_back("  {" + join(members, ", ") + "}");
  }
  return objects.empty() ? "[]\n" : "[\n" + join(objects, ",\n") + "\n]\n";
}

std::string csv_table(const Record& sample, const std::vector<Record>& records) {
  std::vector<std::string> cells;
  for (const auto& entry : sample) cells.emplace_back(entry.first);
  std::string text = join(cells, ",") + '\n';
  for (const Record& record : records) {
    cells.clear();
    for (const auto& entry : record) cells.push_back(std::visit(AsCsv{}, entry.second));
    text += join(cells, ",") + '\n';
  }
  return text;
}

}  // namespace convtune
