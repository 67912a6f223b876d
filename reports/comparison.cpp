#include "reports/comparison.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "base/text.h"
#include "db/results/ranking.h"
#include "reports/table.h"

namespace convtune {
namespace {

std::optional<Trial> winner(const Side& side, const TuningKey& key, const Restrictions& restrictions) {
  const std::vector<Trial> ranking = side.database.ranking(key, restrictions);
  return ranking.empty() ? std::nullopt : std::optional(ranking.front());
}

void judge_times(LayerChange& layer, double threshold) {
  const Trial& before = *layer.old_winner;
  const Trial& after = *layer.new_winner;
  if (before.timer != after.timer) {
    layer.change = Change::incomparable;
    return;
  }
  layer.ratio = *after.time_us / *before.time_us;
  layer.noise = std::max(threshold, before.spread.value_or(0) + after.spread.value_or(0));
  if (*layer.ratio > 1 + *layer.noise) layer.change = Change::slower;
  if (1 / *layer.ratio > 1 + *layer.noise) layer.change = Change::faster;
}

// Of a layer without a winner. One whose sweep was only cut short has a candidate that passed.
bool is_broken(const std::vector<Trial>& trials) {
  std::map<std::string, bool> passed;
  for (const Trial& trial : trials) passed[trial.hash] = trial.is_timed() && trial.flaw.empty();
  return !passed.empty() && std::ranges::none_of(passed, [](const auto& entry) { return entry.second; });
}

Record fields_of(const LayerChange& layer) {
  const Trial before = layer.old_winner.value_or(Trial{});
  const Trial after = layer.new_winner.value_or(Trial{});
  return {{"name", layer.name},
          {"spec", layer.spec},
          {"change", std::string(name_of(layer.change))},
          {"ratio", layer.ratio},
          {"noise", layer.noise},
          {"old_device", before.key.gpu.name},
          {"old_variant", before.variant},
          {"old_config", before.config},
          {"old_time_us", before.time_us},
          {"new_device", after.key.gpu.name},
          {"new_variant", after.variant},
          {"new_config", after.config},
          {"new_time_us", after.time_us}};
}

std::string time_of(const std::optional<Trial>& trial) {
  if (!trial) return "-";
  return fmt::format("{:.2f}{}{}", *trial->time_us, trial->timer == "host" ? " (CPU)" : "",
                     trial->disturbed ? " (disturbed)" : "");
}

std::string summary(const std::vector<LayerChange>& changes) {
  std::map<Change, int> counts;
  int timed = 0;
  double log_ratios = 0;
  for (const LayerChange& layer : changes) {
    ++counts[layer.change];
    timed += layer.ratio ? 1 : 0;
    log_ratios += std::log(layer.ratio.value_or(1));
  }
  std::vector<std::string> parts;
  parts.reserve(counts.size());
  for (const auto& [change, count] : counts) parts.push_back(fmt::format("{} {}", count, name_of(change)));
  const std::string mean =
      timed > 0 ? fmt::format(" New time over old, by geometric mean: {:.3f}.", std::exp(log_ratios / timed))
                : "";
  return fmt::format("Layers: {}.{}\n", join(parts, ", "), mean);
}

std::string changes_table(const std::vector<LayerChange>& changes, bool all) {
  Table table({{"layer"},
               {"change"},
               {"old us", true},
               {"new us", true},
               {"by", true},
               {"noise", true},
               {"old winner"},
               {"new winner"}});
  std::map<std::string, int> name_counts;
  for (const LayerChange& layer : changes) ++name_counts[layer.name];
  bool any = false;
  for (const LayerChange& layer : changes) {
    if (layer.change == Change::same && !all) continue;
    any = true;
    table.add_row({layer.name.empty() || name_counts[layer.name] > 1 ? layer.spec : layer.name,
                   std::string(name_of(layer.change)), time_of(layer.old_winner), time_of(layer.new_winner),
                   layer.ratio ? fmt::format("{:+.1f}%", 100 * (*layer.ratio - 1)) : "-",
                   layer.noise ? fmt::format("{:.1f}%", 100 * *layer.noise) : "-",
                   layer.old_winner ? layer.old_winner->variant : "-",
                   layer.new_winner ? layer.new_winner->variant : "-"});
  }
  return (any ? table.text() : "") + summary(changes);
}

}  // namespace

std::vector<LayerChange> compare(const Side& old_side, const Side& new_side, const std::string& cache,
                                 const Restrictions& restrictions, double threshold) {
  std::set<std::string> specs;
  for (const Side& side : {old_side, new_side}) {
    for (const TuningKey& key : side.database.keys()) {
      if (key.gpu == side.gpu && key.cache == cache) specs.insert(key.spec);
    }
  }
  std::vector<LayerChange> changes;
  for (const std::string& spec : specs) {
    const TuningKey new_key{spec, new_side.gpu, cache};
    LayerChange layer{.name = new_side.database.layer_name(spec),
                      .spec = spec,
                      .old_winner = winner(old_side, {spec, old_side.gpu, cache}, restrictions),
                      .new_winner = winner(new_side, new_key, restrictions)};
    if (layer.name.empty()) layer.name = old_side.database.layer_name(spec);
    if (layer.old_winner && layer.new_winner) {
      judge_times(layer, threshold);
    } else if (layer.old_winner) {
      std::vector<Trial> trials = new_side.database.trials(new_key);
      std::erase_if(trials, [&](const Trial& trial) { return !allows(restrictions, trial); });
      layer.change = is_broken(trials) ? Change::broken : Change::only_old;
    } else if (layer.new_winner) {
      layer.change = Change::only_new;
    } else {
      continue;
    }
    changes.push_back(std::move(layer));
  }
  std::ranges::stable_sort(changes, [](const LayerChange& a, const LayerChange& b) {
    return std::pair(a.change == Change::broken, a.ratio) > std::pair(b.change == Change::broken, b.ratio);
  });
  return changes;
}

std::string render(const std::vector<LayerChange>& changes, Format format, bool all) {
  if (format == Format::table) return changes_table(changes, all);
  std::vector<Record> records;
  records.reserve(changes.size());
  for (const LayerChange& layer : changes) records.push_back(fields_of(layer));
  return render(records, format, fields_of({}));
}

}  // namespace convtune
