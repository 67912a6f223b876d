#include "ops/row_multiples.h"

#include <algorithm>
#include <numeric>

namespace convtune {
namespace {

// No kernel's parameter has a dot in its name.
constexpr const char* in_key = "in.multiple";
constexpr const char* out_key = "out.multiple";
constexpr const char* rest_key = "out.any_rest";

}  // namespace

RowMultiples own_row_multiples(const Problem& problem) {
  return {std::gcd(problem.w().in, problem.input().vector_width()),
          std::gcd(problem.w().out, problem.output().vector_width())};
}

RowMultiples row_multiples_in(const Config& config) {
  const auto value_of = [&](const char* key) {
    const auto found = config.find(key);
    const auto* number = found == config.end() ? nullptr : std::get_if<int64_t>(&found->second);
    return number == nullptr ? 1 : std::max<int64_t>(*number, 1);
  };
  return {value_of(in_key), value_of(out_key), config.contains(rest_key)};
}

Config with_row_multiples(Config config, const RowMultiples& rows) {
  for (const auto& [key, multiple] : {std::pair(in_key, rows.in), std::pair(out_key, rows.out)}) {
    config.erase(key);
    if (multiple > 1) config.emplace(key, multiple);
  }
  config.erase(rest_key);
  if (rows.any_rest) config.emplace(rest_key, int64_t{1});
  return config;
}

}  // namespace convtune
