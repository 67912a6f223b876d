#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "base/names.h"
#include "ops/config.h"

// Output for programs: one list of named fields gives both JSON and CSV.
namespace convtune {

using Field = std::variant<std::monostate, std::string, std::int64_t, std::optional<double>, bool, Config>;
using Record = std::vector<std::pair<std::string_view, Field>>;

enum class Format { table, json, csv };
constexpr auto enum_names(Format) { return std::to_array<std::string_view>({"table", "json", "csv"}); }

using TextSink = std::function<void(std::string_view)>;

// CSV, or a JSON array with one object a line, as the records come.
class RecordWriter {
 public:
  // CSV's header comes from `sample`, so that it is there without records.
  RecordWriter(Format format, const Record& sample, TextSink sink);
  void add(const Record& record);
  void finish();

 private:
  Format format_;
  TextSink sink_;
  bool is_empty_ = true;
};

std::string render(const std::vector<Record>& records, Format format, const Record& sample);

}  // namespace convtune
