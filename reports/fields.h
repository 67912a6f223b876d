#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "ops/config.h"

// Output for programs: one list of named fields gives both JSON and CSV.
namespace convtune {

using Field = std::variant<std::monostate, std::string, std::int64_t, std::optional<double>, bool, Config>;
using Record = std::vector<std::pair<std::string_view, Field>>;

// An array with one object a line.
std::string json_array(const std::vector<Record>& records);
// The header comes from `sample`, so that it is there without records.
std::string csv_table(const Record& sample, const std::vector<Record>& records);

}  // namespace convtune
