#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "formats/common/imported.h"

namespace convtune {

// Whether the cells name enough of a workload's columns to be its header.
bool is_workload_header(const std::vector<std::string>& cells);

// The key of each column: a spec's key, `op`, `name` or `count`, or empty for a column that is ignored with a
// warning. Throws InputError for a column that is repeated or looks like a misspelt key.
std::vector<std::string> column_keys(const std::vector<std::string>& header, int64_t line,
                                     Imported& imported);

bool holds_decimals(std::string_view key);

// A cell as a spec would hold it, without the marks that spreadsheets and data frames leave.
std::string spec_value(std::string_view key, std::string_view cell);

}  // namespace convtune
