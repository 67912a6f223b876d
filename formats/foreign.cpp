#include "formats/foreign.h"

#include <fmt/core.h>

#include <numeric>

#include "base/text.h"
#include "formats/limits.h"
#include "formats/messages.h"

namespace convtune {

std::string_view take_word(std::string_view& text) {
  constexpr std::string_view no_break_space = "\u00a0";  // from commands pasted out of web pages
  const auto blank_bytes = [&](std::size_t at) -> std::size_t {
    if (static_cast<unsigned char>(text[at]) <= ' ') return 1;
    return text.substr(at).starts_with(no_break_space) ? no_break_space.size() : 0;
  };
  while (!text.empty() && blank_bytes(0) > 0) text.remove_prefix(blank_bytes(0));
  std::size_t end = 0;
  while (end < text.size() && blank_bytes(end) == 0) ++end;
  const std::string_view word = text.substr(0, end);
  text.remove_prefix(end);
  return word;
}

int64_t parse_size(std::string_view what, std::string_view text) {
  constexpr int64_t limit = import_limits::foreign_number;
  const auto value = parse_integer(text);
  if (value && -limit <= *value && *value <= limit) return *value;
  throw InputError(fmt::format("{} is {}, not a whole number up to {}.", what, excerpt(text), limit));
}

bool is_dense(const std::vector<int64_t>& sizes, const std::vector<int64_t>& strides, Layout layout) {
  if (strides.size() != sizes.size()) return false;
  std::vector<std::size_t> innermost_first(sizes.size());
  std::iota(innermost_first.rbegin(), innermost_first.rend(), 0);
  if (layout == Layout::nhwc)
    std::rotate(innermost_first.begin(), innermost_first.end() - 2, innermost_first.end() - 1);
  int64_t step = 1;
  for (const std::size_t axis : innermost_first) {
    if (sizes[axis] != 1 && strides[axis] != step) return false;
    if (__builtin_mul_overflow(step, sizes[axis], &step)) return false;
  }
  return true;
}

void fit_output(Axis& axis, bool transposed, int64_t out) {
  const int64_t stepped = transposed ? axis.in : out, reached = transposed ? out : axis.in;
  axis.pad_after = (stepped - 1) * axis.stride + axis.span() - reached - axis.pad;
  axis.out_pad = 0;
}

}  // namespace convtune
