// benchdnn's shapes, such as mb50ic64ih56oc64oh56kh3ph1n"name*3".
#pragma once

#include <string_view>

#include "ops/workload.h"

namespace convtune::benchdnn {

// Whether the word starts with an entry such as ic64.
bool starts_like_shape(std::string_view word);
// Whether the entries ic and oc stand anywhere in the word.
bool has_channels(std::string_view word);
// Whether the text is entries alone, and none of them twice.
bool is_distinct_entries(std::string_view text);

// Throws InputError.
Layer parse_shape(std::string_view text, Op op);

}  // namespace convtune::benchdnn
