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

// One list of named fields gives JSON, CSV and a plain table.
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

// Rows of fields for the commands that print no trials.
class Listing {
 public:
  // `not_in_table` are names whose fields would crowd a table.
  explicit Listing(std::vector<std::string_view> names, std::vector<std::string_view> not_in_table = {})
      : names_(std::move(names)), not_in_table_(std::move(not_in_table)) {}

  void add_row(std::vector<Field> fields) { records_.push_back(named(std::move(fields))); }
  // To standard output, in the Format of that name.
  void print(std::string_view format) const;

 private:
  Record named(std::vector<Field> fields) const;
  std::string table() const;

  std::vector<std::string_view> names_, not_in_table_;
  std::vector<Record> records_;
};

}  // namespace convtune
