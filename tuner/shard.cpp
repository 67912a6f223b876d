#include "tuner/shard.h"

#include <fmt/core.h>

#include <algorithm>
#include <iterator>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "ops/spec.h"

namespace convtune {
namespace {

// Rough milliseconds: compiling costs the same at every size, and verifying grows with bytes and products.
// In integers, so that no two machines round differently.
int64_t tuning_cost(const Problem& p) {
  const int64_t compiling = p.multiplies() || p.is_chain() ? 3000 : 1000;
  return compiling + compulsory_bytes(p) / 100'000 +
         p.output_elements() / 10'000 * std::min<int64_t>(terms_per_output(p), 1 << 24) / 2000;
}

}  // namespace

Shard parse_shard(std::string_view text) {
  const auto parts = split(text, '/');
  const Shard shard{parse_integer(parts.front()).value_or(-1), parse_integer(parts.back()).value_or(0)};
  if (parts.size() != 2 || shard.index < 0 || shard.index >= shard.count) {
    throw InputError(
        fmt::format("--shard {} names no shard. Use I/N with I from 0 to N-1, as in 0/4.", text));
  }
  return shard;
}

std::vector<Layer> layers_in(const Shard& shard, const std::vector<Layer>& layers) {
  std::set<std::pair<int64_t, std::string>, std::greater<>> dearest_first;
  for (const Layer& layer : layers) dearest_first.emplace(tuning_cost(layer.problem), to_spec(layer.problem));

  std::vector<int64_t> loads(std::min(shard.count, std::ssize(dearest_first)));
  std::set<std::string> own;
  for (const auto& [cost, spec] : dearest_first) {
    const auto lightest = std::ranges::min_element(loads);
    *lightest += cost;
    if (lightest - loads.begin() == shard.index) own.insert(spec);
  }
  std::vector<Layer> chosen;
  std::ranges::copy_if(layers, std::back_inserter(chosen),
                       [&](const Layer& layer) { return own.contains(to_spec(layer.problem)); });
  return chosen;
}

}  // namespace convtune
