#pragma once

#include <string_view>

#include "formats/imported.h"

namespace convtune {

// oneDNN benchdnn shapes, such as mb50ic64ih56oc64oh56kh3ph1n"name*3". `text` comes from decode_text().
bool is_benchdnn(std::string_view text);
// The shapes are layers of `op` until the file says --conv or --deconv.
Imported read_benchdnn(std::string_view text, Op op);

}  // namespace convtune
