#pragma once

#include <string>
#include <string_view>

namespace convtune {

// The text as one CSV cell, in quotes where it needs them. Text that a spreadsheet would run as a formula
// (it starts with = + - or @) is guarded by an apostrophe.
std::string csv_cell(std::string_view text);

// Takes that apostrophe off a cell whose quotes a CSV reader has already removed.
std::string unguard_cell(std::string_view cell);

}  // namespace convtune
