#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ops/workload.h"

namespace convtune {

// The workloads that the program carries: workloads/*.csv.
std::vector<std::string> suite_names();
std::optional<Workload> find_suite(std::string_view name);

}  // namespace convtune
