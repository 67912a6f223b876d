// What the readers of other tools' files share.
#pragma once

#include <algorithm>
#include <string_view>
#include <vector>

#include "ops/problem.h"

namespace convtune {

// Calls visit(line, number) with each line of decoded text.
template <class Visit>
void for_each_line(std::string_view text, Visit visit) {
  for (int64_t number = 1; !text.empty(); ++number) {
    const std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    visit(line, number);
  }
}

// Removes the first word from `text` and returns it; empty when none is left.
std::string_view take_word(std::string_view& text);

inline std::string_view first_word(std::string_view text) { return take_word(text); }

// A whole number within import_limits::foreign_number. Throws InputError that names `what`.
int64_t parse_size(std::string_view what, std::string_view text);

// Whether the strides are those of `layout`, without gaps. Both lists are in the order batch, channels,
// extents.
bool is_dense(const std::vector<int64_t>& sizes, const std::vector<int64_t>& strides, Layout layout);

// Sets the far-side pad so that the axis has `out` outputs.
void fit_output(Axis& axis, bool transposed, int64_t out);

}  // namespace convtune
