#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/common/imported.h"

namespace convtune {

// `text` comes from decode_text(). Rows that give no op take `default_op`. Throws InputError, with the line.
Imported read_workload_csv(std::string_view text, std::optional<Op> default_op = {});

std::string to_workload_csv(const std::vector<Layer>& layers);

}  // namespace convtune
