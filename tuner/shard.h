#pragma once

#include <string_view>
#include <vector>

#include "ops/workload.h"

namespace convtune {

struct Shard {
  int64_t index = 0;
  int64_t count = 1;
};

// "I/N", where I counts from 0. Throws InputError.
Shard parse_shard(std::string_view text);

// The shard's layers, in their order. Shards get about equal tuning time, and equal layers stay together.
// It depends on the set of layers alone, so every node splits them the same way.
std::vector<Layer> layers_in(const Shard& shard, const std::vector<Layer>& layers);

}  // namespace convtune
