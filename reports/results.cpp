#include "reports/results.h"

#include <algorithm>

#include "db/ranking.h"
#include "reports/fields.h"
#include "reports/result_tables.h"

namespace convtune {
namespace {

Record fields_of(const LayerResult& result) {
  const Trial& trial = result.trial;
  return {{"name", result.name},
          {"spec", trial.setting.spec},
          {"device", trial.setting.gpu.name},
          {"variant", trial.variant},
          {"config", trial.config},
          {"status", std::string(name_of(trial.status))},
          {"time_us", trial.time_us},
          {"spread", trial.spread},
          {"timer", trial.timer},
          {"cudnn_us", result.cudnn_us},
          {"cudnn_conv_us", result.cudnn_conv_us},
          {"floor_us", result.floor_us},
          {"workload", result.workload},
          {"count", result.count},
          {"cache", trial.setting.cache},
          {"samples", int64_t{trial.samples}},
          {"workspace_bytes", trial.workspace_bytes},
          {"deterministic", trial.deterministic},
          {"spreads_nan", trial.spreads_nan},
          {"size_generic", trial.size_generic},
          {"registers", int64_t{trial.registers}},
          {"shared_bytes", int64_t{trial.shared_bytes}},
          {"occupancy", std::optional(trial.occupancy)},
          {"finalist", trial.is_finalist()},
          {"disturbed", trial.disturbed},
          {"stale", result.stale ? Field(*result.stale) : Field()},
          {"pinned", result.pinned},
          {"detail", trial.detail}};
}

}  // namespace

std::optional<LayerResult> stored_result(const Database& database, const std::string& name, int64_t count,
                                         const Setting& setting, const Restrictions& restrictions) {
  const auto snapshot = database.snapshot();
  const std::vector<Trial> ranking = database.ranking(setting, restrictions);
  if (ranking.empty()) return std::nullopt;
  const Trial& winner = ranking.front();
  const CudnnTimes cudnn = database.cudnn_times(setting, winner.timer);
  const std::optional<Pin> pin = database.pin(setting);
  return LayerResult{.name = name,
                     .count = count,
                     .trial = winner,
                     .cudnn_us = cudnn.layer_us,
                     .cudnn_conv_us = cudnn.conv_us,
                     .floor_us = database.floor_us(setting),
                     .pinned = pin && pin->names(winner)};
}

std::vector<LayerResult> stored_trials(const Database& database, const std::string& name, int64_t count,
                                       const Setting& setting, const Restrictions& restrictions) {
  const auto snapshot = database.snapshot();
  const LayerResult winner =
      stored_result(database, name, count, setting, {}).value_or(LayerResult{.name = name, .count = count});
  std::vector<LayerResult> results;
  for (Trial& trial : database.trials(setting)) {
    if (!allows(restrictions, trial)) continue;
    LayerResult& result = results.emplace_back(winner);
    result.pinned = winner.pinned && trial.id == winner.trial.id;
    if (trial.time_us && trial.timer != winner.trial.timer)
      result.cudnn_us = result.cudnn_conv_us = std::nullopt;
    result.trial = std::move(trial);
  }
  std::stable_sort(results.begin(), results.end(), [](const LayerResult& a, const LayerResult& b) {
    return std::pair(!a.trial.time_us, a.trial.time_us) < std::pair(!b.trial.time_us, b.trial.time_us);
  });
  return results;
}

std::string render(const std::vector<LayerResult>& results, Format format, Rows rows) {
  if (format == Format::table) return rows == Rows::winners ? winners_table(results) : trials_table(results);
  std::vector<Record> records;
  records.reserve(results.size());
  for (const LayerResult& result : results) records.push_back(fields_of(result));
  return format == Format::json ? json_array(records) : csv_table(fields_of({}), records);
}

}  // namespace convtune
