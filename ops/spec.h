#pragma once

#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "ops/problem.h"

namespace convtune {

using SpecFields = std::vector<std::pair<std::string, std::string>>;

// The keys of a spec in canonical order, without the op.
std::span<const std::string_view> spec_keys();

// Both throw InputError. Letter case, `3×3`, spaces in a value and type names such as `fp16` are accepted.
Problem parse_spec(std::string_view text);
Problem parse_spec(std::string_view op, const SpecFields& fields);

// A chain's field with this key holds its stages. In a spec they come last, each after a `|`.
constexpr std::string_view stages_key = "stages";
bool is_head_key(std::string_view key);  // one of those that come before the first `|`
Problem parse_chain(const SpecFields& fields);
std::string stages_text(const Problem& chain);

// The canonical spec: a Problem's identity everywhere. Keys have a fixed order and defaults are omitted.
std::string to_spec(const Problem& problem);
SpecFields spec_fields(const Problem& problem);
inline Op written_op(const Problem& problem) { return problem.is_written_as_conv() ? Op::conv : problem.op; }

// Equal for layers that differ only in batch size and extents, which one size-generic Plan can serve.
std::string family_key(const Problem& problem);
// The specs of a family, by how far their sizes are from the problem's, and then by their text.
std::vector<std::string> nearest_first(std::vector<std::string> specs, const Problem& problem);

// `key=value` of the step, for messages.
std::string to_spec(const StageStep& step);
// What `out_dtype` is to a user's kernel, for which the output of a tf32 layer is tf32.
Arithmetic out_dtype_of(const Problem& problem);

Arithmetic parse_dtype(std::string_view text);
Layout parse_layout(std::string_view text);

}  // namespace convtune
