#pragma once

#include <optional>
#include <string>
#include <vector>

#include "db/database.h"

namespace convtune {

// One row of output: a trial of a layer, beside the layer's yardsticks.
struct LayerResult {
  std::string name;
  int64_t count = 1;
  Trial trial;
  std::optional<double> cudnn_us, cudnn_conv_us, floor_us;
  std::optional<bool> stale;  // nothing if this machine cannot tell
  bool pinned = false;
  std::string workload;
};

// The layer's winner; nothing if no finalist meets the restrictions. They do not narrow cuDNN's times.
std::optional<LayerResult> stored_result(const Database& database, const std::string& name, int64_t count,
                                         const Setting& setting, const Restrictions& restrictions);

// Every trial of the layer that the restrictions allow, fastest first.
std::vector<LayerResult> stored_trials(const Database& database, const std::string& name, int64_t count,
                                       const Setting& setting, const Restrictions& restrictions);

enum class Format { table, json, csv };
constexpr auto enum_names(Format) { return std::to_array<std::string_view>({"table", "json", "csv"}); }

// A table of winners ends with totals; a table of trials shows statuses.
enum class Rows { winners, trials };

std::string render(const std::vector<LayerResult>& results, Format format, Rows rows);

}  // namespace convtune
