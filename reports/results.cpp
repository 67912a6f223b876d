#include "reports/results.h"

#include "db/results/ranking.h"
#include "db/results/retirement.h"
#include "reports/result_tables.h"

namespace convtune {
namespace {

// Out of line, or GCC 12 takes the empty one for an uninitialised string.
[[gnu::noinline]] Field field_of(std::optional<bool> flag) { return flag ? Field(*flag) : Field(); }

Record fields_of(const LayerResult& result) {
  const Trial& trial = result.trial;
  return {{"name", result.name},
          {"spec", trial.key.spec},
          {"device", trial.key.gpu.name},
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
          {"cache", trial.key.cache},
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
          {"stale", field_of(result.stale)},
          {"pinned", result.pinned},
          {"detail", trial.detail},
          {"flaw", trial.flaw},
          {"retired", std::string(retirement(trial))},
          {"passed_over", why_passed_over(result)}};
}

}  // namespace

std::optional<LayerResult> stored_result(const Database& database, const std::string& name, int64_t count,
                                         const TuningKey& key, const Restrictions& restrictions) {
  const auto snapshot = database.snapshot();
  const std::vector<Trial> ranking = database.ranking(key, restrictions);
  if (ranking.empty()) return std::nullopt;
  const Trial& winner = ranking.front();
  const CudnnTimes cudnn = database.cudnn_times(key, winner.timer);
  const std::optional<Pin> pin = database.pin(key);
  const std::vector<Trial> barred = database.passed_over(key, restrictions);
  return LayerResult{.name = name,
                     .count = count,
                     .trial = winner,
                     .cudnn_us = cudnn.layer_us,
                     .cudnn_conv_us = cudnn.conv_us,
                     .floor_us = database.floor_us(key),
                     .pinned = pin && pin->names(winner),
                     .passed_over = barred.empty() ? std::nullopt : std::optional(barred.front())};
}

std::string why_passed_over(const LayerResult& result) {
  return result.passed_over ? result.passed_over->variant + " " + why_unsound(*result.passed_over) : "";
}

void for_each_stored_trial(const Database& database, const LayerResult& layer,
                           const Restrictions& restrictions, const VisitResult& visit) {
  database.for_each_trial(layer.trial.key, [&](Trial trial) {
    if (!allows(restrictions, trial)) return;
    LayerResult result = layer;
    result.pinned = layer.pinned && trial.id == layer.trial.id;
    if (trial.id != layer.trial.id) result.passed_over.reset();
    if (trial.time_us && trial.timer != layer.trial.timer)
      result.cudnn_us = result.cudnn_conv_us = std::nullopt;
    result.trial = std::move(trial);
    visit(std::move(result));
  });
}

std::string render(const std::vector<LayerResult>& results, Format format, Rows rows) {
  if (format == Format::table && rows == Rows::winners) return winners_table(results);
  std::string text;
  write_trials({results, [](const LayerResult& result, const VisitResult& visit) { visit(result); }}, format,
               [&](std::string_view part) { text += part; });
  return text;
}

void write_trials(const TrialStream& trials, Format format, const TextSink& sink) {
  if (format == Format::table) return write_trials_table(trials, sink);
  RecordWriter writer(format, fields_of({}), sink);
  for (const LayerResult& layer : trials.layers) {
    trials.for_each(layer, [&](LayerResult result) {
      trials.complete(result);
      writer.add(fields_of(result));
    });
  }
  writer.finish();
}

}  // namespace convtune
