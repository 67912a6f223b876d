// Where a workload file's table starts, and which lines outside it deserve a word.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/integers.h"

namespace convtune {

struct WorkloadHeader {
  int64_t line;
  char separator;
};

// `text` comes from decode_text(). A header behind a # counts only if there is no other.
std::optional<WorkloadHeader> find_header(std::string_view text);

// If a limit kept find_header() from seeing all of the text, a clause that names it; else nothing.
std::string header_limit_met(std::string_view text);

// Whether something like a layer follows the header. A comment or a line of a log may look like a header too.
bool has_workload_rows(std::string_view text, WorkloadHeader header);

bool is_comment(std::string_view line);

// An op among three or more cells.
bool is_layer_row(const std::vector<std::string>& cells);
// Wider: also sizes without an op, under any separator, behind a #, or a spec.
bool may_be_layer(std::string_view line);

}  // namespace convtune
