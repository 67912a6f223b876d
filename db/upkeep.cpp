#include "db/upkeep.h"

#include <fmt/core.h>
#include <sqlite3.h>

#include <algorithm>
#include <map>
#include <set>

#include "db/results/ranking.h"
#include "db/results/retirement.h"
#include "db/store.h"
#include "db/tables/workload_rows.h"

namespace convtune {
namespace {

void check_structure(const sql::Connection& connection, std::vector<std::string>& damage) {
  for (sql::Rows row = connection.query("PRAGMA integrity_check"); row.next();) {
    if (const std::string finding = row.text(); finding != "ok") damage.push_back("SQLite finds: " + finding);
  }
  for (sql::Rows row = connection.query("SELECT DISTINCT \"table\", parent FROM pragma_foreign_key_check");
       row.next();) {
    const std::string table = row.text();
    damage.push_back(fmt::format("rows of the table {} refer to {} that are missing", table, row.text()));
  }
}

void check_key(const Database& database, const TuningKey& key, std::vector<std::string>& damage) {
  const std::string layer = fmt::format("'{}' on {}", key.spec, key.gpu.name);
  for (const Trial& trial : database.trials(key)) {
    if (trial.is_finalist() && !database.plan(trial.plan_hash)) {
      damage.push_back(fmt::format("the Plan of {} {} for {} is missing or damaged", trial.variant,
                                   to_text(trial.config), layer));
    }
  }
  const std::vector<Trial> ranking = database.ranking(key);
  if (!database.store().sql().integer(
          "SELECT 1 FROM tuning_keys WHERE id = ? AND coalesce(winner_id, '') = ?",
          database.store().find(key), ranking.empty() ? "" : ranking.front().id)) {
    damage.push_back(fmt::format("the views show a winner for {} that its trials do not support", layer));
  }
}

// Another variant's finalist must come from a later sweep than the stale one. Their own times cannot tell,
// since a sweep times the stored winner again. Even that sweep may predate the change, so a slower finalist
// succeeds only once the stale one's variant has been tried in its present form.
bool is_successor(const Trial& current, const Trial& stale, const std::vector<Trial>& oldest_first,
                  const std::set<std::string>& stale_hashes) {
  if (current.variant == stale.variant) return true;
  const auto first_tried = std::ranges::find(oldest_first, current.hash, &Trial::hash);
  const auto first_final = std::ranges::find_if(
      oldest_first, [&](const Trial& trial) { return trial.hash == stale.hash && trial.is_finalist(); });
  const bool tried_again = std::any_of(first_final, oldest_first.end(), [&](const Trial& trial) {
    return trial.variant == stale.variant && trial.status != Status::build_failed &&
           !stale_hashes.contains(trial.hash);
  });
  return first_tried > first_final && (tried_again || current.time_us <= stale.time_us);
}

// The ids of the standing finalists, less the stale ones that a current one has taken over from.
std::set<std::string> still_needed(const std::vector<Trial>& trials, const std::optional<Pin>& pin,
                                   const std::set<std::string>& stale_hashes) {
  const std::vector<Trial> standing = standing_finalists(trials);
  std::set<std::string> ids;
  for (const Trial& trial : standing) {
    const bool pinned = pin && pin->names(trial);
    const auto takes_over = [&](const Trial& other) {
      return !is_retired(other) && !stale_hashes.contains(other.hash) &&
             is_successor(other, trial, trials, stale_hashes) && other.timer != "events" &&
             serves_sizes_of(other, trial) && (!pinned || pin->names(other)) &&
             (is_sound(other) || !is_sound(trial));
    };
    if (!stale_hashes.contains(trial.hash) || std::ranges::none_of(standing, takes_over))
      ids.insert(trial.id);
  }
  return ids;
}

// For each variant with stale candidates: when its first candidate after the last of them was tried, or
// never.
std::map<std::string, int64_t> current_since_us(const std::vector<Trial>& oldest_first,
                                                const std::set<std::string>& stale_hashes) {
  std::map<std::string, int64_t> since_us;
  std::set<std::string> seen;
  for (const Trial& trial : oldest_first) {
    if (!seen.insert(trial.hash).second) continue;
    if (stale_hashes.contains(trial.hash)) {
      since_us[trial.variant] = INT64_MAX;
    } else if (since_us.contains(trial.variant)) {
      since_us[trial.variant] = std::min(since_us[trial.variant], trial.created_us);
    }
  }
  return since_us;
}

void prune_key(const Database& database, const TuningKey& key,
               const std::function<bool(const Trial&)>& is_stale, Pruned& pruned) {
  const Store& store = database.store();
  // Judging staleness is slow, so it happens before other writers are locked out.
  std::set<std::string> seen, stale_hashes;
  for (const Trial& trial : database.trials(key)) {
    if (seen.insert(trial.hash).second && is_stale(trial)) stale_hashes.insert(trial.hash);
  }
  auto transaction = store.begin_write();
  const KeyId id = store.find(key);
  const auto remove = [&](const Trial& trial, int64_t& count) {
    count += store.sql().execute("DELETE FROM trials WHERE id = ?", trial.id);
  };

  for (const Trial& trial : store.deciding_trials(key)) {
    if (!trial.is_finalist() || database.plan(trial.plan_hash)) continue;
    remove(trial, pruned.damaged_finalists);
    store.sql().execute("DELETE FROM searches WHERE key_id = ?", id);  // so that `tune` makes it again
  }

  const std::vector<Trial> trials = database.trials(key);
  const std::set<std::string> needed = still_needed(trials, store.pin(key), stale_hashes);
  for (const auto& [variant, current_us] : current_since_us(trials, stale_hashes)) {
    // An earlier search would vouch for trials that are gone.
    store.sql().execute("DELETE FROM searches WHERE key_id = ? AND variant = ? AND created_us < ?", id,
                        variant, current_us);
  }
  for (const Trial& trial : trials) {
    if (needed.contains(trial.id)) continue;
    if (stale_hashes.contains(trial.hash)) {
      remove(trial, pruned.stale_trials);
    } else if (trial.is_finalist() && trial.status == Status::ok) {
      remove(trial, pruned.replaced_finalists);
    }
  }
  store.refresh_winner(key);
  transaction.commit();
}

int64_t copy_key(const Database& source, const Store& target, const TuningKey& key) {
  const KeyId from = source.store().find(key);
  const KeyId to = target.find_or_add(key);
  int64_t new_trials = 0;
  for (const Trial& trial : source.trials(key)) {
    if (trial.is_finalist()) target.put_plan(intact_plan(source, trial));
    new_trials += insert_trial(target.sql(), to, trial) ? 1 : 0;
  }
  for (const Search& search : source.searches(key)) insert_search(target.sql(), to, search);
  const auto rows_of = [&](std::string_view columns, std::string_view table) {
    return source.store().sql().query(
        fmt::format("SELECT {}, created_us FROM {} WHERE key_id = ?", columns, table), from);
  };
  for (sql::Rows row = rows_of("floor_us", "floors"); row.next();) {
    const double floor_us = row.real().value_or(0);
    target.put_floor(to, floor_us, row.integer());
  }
  for (sql::Rows row = rows_of("variant, config", "pins"); row.next();) {
    const Pin pin{row.text(), config_from_json(row.text())};
    target.put_pin(to, pin, row.integer());
  }
  target.refresh_winner(key);
  return new_trials;
}

}  // namespace

int64_t merge(Database& target, const std::vector<std::filesystem::path>& sources) {
  auto transaction = target.store().begin_write();
  int64_t new_trials = 0;
  for (const std::filesystem::path& path : sources) {
    const Database source = Database::open_for_reading(path);
    const auto snapshot = source.snapshot();
    new_trials += source.store().read([&] {
      int64_t count = 0;
      for (const TuningKey& key : source.keys()) count += copy_key(source, target.store(), key);
      merge_workloads(source.store().sql(), target.store().sql());
      return count;
    });
  }
  transaction.commit();
  return new_trials;
}

std::vector<std::string> find_damage(const Database& database) {
  std::vector<std::string> damage;
  try {
    const auto snapshot = database.snapshot();
    check_structure(database.store().sql(), damage);
    if (!damage.empty()) return damage;
    for (const TuningKey& key : database.keys()) check_key(database, key, damage);
    database.workloads();  // parses every stored spec
  } catch (const InputError& unreadable) {
    damage.emplace_back(unreadable.what());
  }
  return damage;
}

std::vector<std::string> find_damage(const std::filesystem::path& path) {
  try {
    return find_damage(Database::open_for_reading(path));
  } catch (const sql::Failure& failure) {
    if (failure.code() != SQLITE_CORRUPT) throw;
    return {"SQLite cannot open it: it is cut short, or its first pages are overwritten"};
  }
}

std::string intact_plan(const Database& database, const Trial& finalist) {
  if (auto bytes = database.plan(finalist.plan_hash)) return std::move(*bytes);
  throw InputError(
      fmt::format("the Plan of {} for '{}' in {} is damaged. Remove it with `convtune db prune`, then tune "
                  "the layer again.",
                  finalist.variant, finalist.key.spec, database.store().name()));
}

bool checkpoint(Database& database) {
  try {
    sql::Rows row = database.store().sql().query("PRAGMA wal_checkpoint(PASSIVE)");
    if (!row.next() || row.integer() != 0) return false;
    const int64_t logged_pages = row.integer();
    return row.integer() == logged_pages;
  } catch (const sql::Failure& failure) {
    throw InputError(
        fmt::format("{0} Its latest changes are only in {1}-wal: keep the two files together until a command "
                    "that writes has ended without an error.",
                    failure.what(), database.store().name()));
  }
}

Pruned prune(Database& database, const std::function<bool(const Trial&)>& is_stale) {
  Pruned pruned;
  for (const TuningKey& key : database.keys()) prune_key(database, key, is_stale, pruned);
  const sql::Connection& connection = database.store().sql();
  auto transaction = database.store().begin_write();
  pruned.plans = connection.execute(
      "DELETE FROM plans WHERE hash NOT IN (SELECT plan_hash FROM trials WHERE plan_hash NOT NULL)");
  transaction.commit();
  connection.execute("VACUUM");
  return pruned;
}

}  // namespace convtune
