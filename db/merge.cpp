#include "db/merge.h"

#include <fmt/core.h>

#include "db/store.h"
#include "db/tables/workload_rows.h"
#include "db/upkeep.h"

namespace convtune {
namespace {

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

}  // namespace convtune
