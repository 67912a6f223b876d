#include "db/export.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "base/files.h"
#include "db/file/file.h"
#include "db/file/sqlite_files.h"
#include "db/results/ranking.h"
#include "db/store.h"
#include "db/tables/workload_rows.h"
#include "db/upkeep.h"
#include "ops/spec.h"

namespace convtune {
namespace fs = std::filesystem;
namespace {

// A finalist that is exported without its Plan is another record, which must not displace it in a merge.
constexpr std::string_view planless_suffix = "-planless";

bool is_earlier_export(const fs::path& path, const Database& source) {
  if (fs::equivalent(path, source.store().name())) return false;
  const Database earlier = Database::open_for_reading(path);
  const auto snapshot = earlier.snapshot();
  const sql::Connection& ours = source.store().sql();
  const sql::Connection& theirs = earlier.store().sql();
  if (theirs.integer("SELECT 1 FROM searches UNION ALL SELECT 1 FROM pins WHERE created_us > 0"))
    return false;
  for (sql::Rows row = theirs.query("SELECT id FROM trials"); row.next();) {
    std::string id = row.text();
    if (id.ends_with(planless_suffix)) id.resize(id.size() - planless_suffix.size());
    if (!ours.integer("SELECT 1 FROM trials WHERE id = ?", id)) return false;
  }
  return true;
}

void refuse_to_lose(const fs::path& path, const Database& source) {
  std::error_code ignored;
  if (sql::belongs_beside_database(path) || (fs::exists(path, ignored) && !is_earlier_export(path, source))) {
    throw InputError(fmt::format(
        "will not overwrite {}: it is no export, or holds results or pins that this database lacks. "
        "Remove it, or name another file.",
        path.string()));
  }
  for (const fs::path& log : {sql::log_of(sql::locate(path)), sql::journal_of(sql::locate(path))}) {
    if (!fs::exists(log, ignored)) continue;
    throw InputError(
        fmt::format("will not write {}: the log {} of another database would be taken for its own. "
                    "Name another file.",
                    path.string(), log.string()));
  }
}

// `allowed` also has the flawed and the retired, which can be the baseline.
std::vector<Trial> finalists_to_ship(const std::vector<Trial>& ranking, const std::vector<Trial>& allowed,
                                     const std::optional<Pin>& pin) {
  std::vector<Trial> shipped{ranking.front()};
  const std::vector<Trial> by_time = standing_finalists(ranking);
  for (auto trial = by_time.begin(); trial != by_time.end(); ++trial) {
    const auto takes_its_place = [&](const Trial& faster) { return serves_sizes_of(faster, *trial); };
    if (trial->size_generic && std::none_of(by_time.begin(), trial, takes_its_place))
      shipped.push_back(*trial);
  }
  const CudnnTimes cudnn = cudnn_times(allowed, ranking.front().timer);
  for (const Trial& trial : allowed) {
    const bool is_baseline =
        trial.time_us == cudnn.layer_us || (trial.bare_us && trial.bare_us == cudnn.conv_us);
    if (trial.variant == cudnn_variant && is_baseline) shipped.push_back(trial);
  }
  // Without the finalists that bounded a tie, one of these could take it.
  for (const Trial& bound : by_time) {
    if (rank(shipped, pin, {}).front().id == ranking.front().id) break;
    shipped.push_back(bound);
  }
  return shipped;
}

// Every failure, and `count` timed candidates: each variant's fastest before any variant's second.
std::vector<Trial> losers_to_keep(std::vector<Trial> candidates, int64_t count) {
  std::ranges::stable_sort(candidates, {}, &Trial::time_us);
  std::map<std::string, int> taken, turns;  // by variant, and by trial. Failures have no time, and turn 0
  for (const Trial& trial : candidates) turns[trial.id] = trial.time_us ? ++taken[trial.variant] : 0;
  std::ranges::stable_sort(candidates, {}, [&](const Trial& trial) { return turns.at(trial.id); });
  const auto failures = std::ranges::count_if(candidates, [](const Trial& trial) { return !trial.time_us; });
  candidates.resize(failures + std::min(count, std::ssize(candidates) - failures));
  for (Trial& trial : candidates) {
    if (trial.is_finalist()) trial.id += planless_suffix;
    trial.plan_hash.clear();
  }
  return candidates;
}

void export_key(const Database& source, const TuningKey& key, const Restrictions& restrictions,
                int64_t losers, const Store& target) {
  const std::vector<Trial> ranking = source.ranking(key, restrictions);
  if (ranking.empty()) return;
  const KeyId id = target.find_or_add(key);
  const std::optional<Pin> pin = source.pin(key);
  std::vector<Trial> allowed = source.finalists(key);
  std::erase_if(allowed, [&](const Trial& trial) { return !allows(restrictions, trial); });
  const std::vector<Trial> shipped = finalists_to_ship(ranking, allowed, pin);
  for (const Trial& trial : shipped) {
    target.put_plan(intact_plan(source, trial));
    insert_trial(target.sql(), id, trial);
  }
  if (losers > 0) {
    std::vector<Trial> others = one_for_each_candidate(source.trials(key));
    std::erase_if(others, [&](const Trial& trial) {
      return !allows(restrictions, trial) || std::ranges::count(shipped, trial.hash, &Trial::hash) > 0;
    });
    for (const Trial& trial : losers_to_keep(std::move(others), losers))
      insert_trial(target.sql(), id, trial);
  }
  // At time 0, these yield to the source's own if the file is ever merged back.
  if (pin && pin->names(ranking.front())) target.put_pin(id, *pin, 0);
  if (const auto floor_us = source.floor_us(key)) target.put_floor(id, *floor_us, 0);
  target.refresh_winner(key);
}

}  // namespace

void export_winners(const Database& source, const std::vector<TuningKey>& keys,
                    const std::vector<Workload>& workloads, const Restrictions& restrictions,
                    const fs::path& path, int64_t losers) {
  const auto snapshot = source.snapshot();
  refuse_to_lose(path, source);
  const Store target(sql::open_in_memory());
  for (const TuningKey& key : keys) export_key(source, key, restrictions, losers, target);
  for (Workload workload : workloads) {
    std::erase_if(workload.layers, [&](const Layer& layer) {
      return !target.sql().integer("SELECT 1 FROM tuning_keys WHERE spec = ?", to_spec(layer.problem));
    });
    if (!workload.name.empty()) {
      if (!workload.layers.empty()) export_workload(target.sql(), workload);
      continue;
    }
    for (const Layer& layer : workload.layers)
      export_workload(target.sql(), {to_spec(layer.problem), {layer}});
  }
  target.sql().execute("VACUUM");
  write_file(path, target.sql().serialize());
}

}  // namespace convtune
