#include "reports/results.h"

#include "base/text.h"
#include "db/results/ranking.h"
#include "db/results/retirement.h"
#include "ops/chain/parts.h"
#include "ops/spec.h"

namespace convtune {
namespace {

bool is_of_chain(const TuningKey& key) { return key.spec.starts_with(name_of(chain_op)); }

std::optional<double> apart_us(const Database& database, const Trial& winner) {
  if (!is_of_chain(winner.key)) return std::nullopt;
  for (const Trial& trial : database.finalists(winner.key)) {
    if (trial.variant == apart_variant && trial.timer == winner.timer) return trial.time_us;
  }
  return std::nullopt;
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
                     .passed_over = barred.empty() ? std::nullopt : std::optional(barred.front()),
                     .apart_us = apart_us(database, winner)};
}

std::string why_passed_over(const LayerResult& result) {
  return result.passed_over ? result.passed_over->variant + " " + why_unsound(*result.passed_over) : "";
}

std::string fused_stages(const Trial& trial) {
  if (!is_of_chain(trial.key)) return "";
  if (trial.variant == apart_variant) return "none";
  const auto stages = static_cast<int>(parse_spec(trial.key.spec).stages.size());
  if (trial.variant != cut_variant) return StageRange{1, stages}.text();
  std::vector<std::string> ranges;
  for (const PartChoice& part : cut_of(trial.config, stages)) {
    if (part.stages.count() > 1) ranges.push_back(part.stages.text());
  }
  return join(ranges, " ");
}

void for_each_stored_trial(const Database& database, const LayerResult& layer,
                           const Restrictions& restrictions, const VisitResult& visit) {
  database.for_each_trial(layer.trial.key, [&](Trial trial) {
    if (!allows(restrictions, trial)) return;
    LayerResult result = layer;
    result.pinned = layer.pinned && trial.id == layer.trial.id;
    if (trial.id != layer.trial.id) result.passed_over.reset();
    if (trial.time_us && trial.timer != layer.trial.timer)
      result.cudnn_us = result.cudnn_conv_us = result.apart_us = std::nullopt;
    result.trial = std::move(trial);
    visit(std::move(result));
  });
}

}  // namespace convtune
