#include "db/tables/trial_rows.h"

#include <fmt/core.h>

namespace convtune {
namespace {

constexpr std::string_view trial_columns =
    "id, variant, config, size_generic, hash, status, detail, timer, time_us, spread, samples, bare_us, "
    "disturbed, workspace_bytes, deterministic, spreads_nan, registers, shared_bytes, occupancy, plan_hash, "
    "created_us, flaw, verification";

Status read_status(sql::Rows& row, const std::string& database) {
  const std::string name = row.text();
  if (const auto status = from_name<Status>(name)) return *status;
  throw InputError(
      fmt::format("the database {} is damaged: a trial has the status '{}', which is none of {}. "
                  "Restore a copy, or tune into a new file.",
                  database, name, all_names<Status>()));
}

Trial trial_in(sql::Rows& row, const TuningKey& key, const std::string& database) {
  return {.id = row.text(),
          .key = key,
          .variant = row.text(),
          .config = config_from_json(row.text()),
          .size_generic = row.integer() != 0,
          .hash = row.text(),
          .status = read_status(row, database),
          .detail = row.text(),
          .timer = row.text(),
          .time_us = row.real(),
          .spread = row.real(),
          .samples = static_cast<int>(row.integer()),
          .bare_us = row.real(),
          .disturbed = row.integer() != 0,
          .workspace_bytes = row.integer(),
          .deterministic = row.integer() != 0,
          .spreads_nan = row.integer() != 0,
          .registers = static_cast<int>(row.integer()),
          .shared_bytes = static_cast<int>(row.integer()),
          .occupancy = row.real().value_or(0),
          .plan_hash = row.text(),
          .created_us = row.integer(),
          .flaw = row.text(),
          .verification = static_cast<int>(row.integer())};
}

std::vector<Trial> trials_where(const sql::Connection& connection, KeyId id, const TuningKey& key,
                                std::string_view condition) {
  sql::Rows rows = connection.query(
      fmt::format("SELECT {} FROM trials WHERE setting_id = ? AND ({}) ORDER BY created_us, id",
                  trial_columns, condition),
      id);
  std::vector<Trial> found;
  while (rows.next()) found.push_back(trial_in(rows, key, connection.name()));
  return found;
}

}  // namespace

bool insert_trial(const sql::Connection& connection, KeyId id, const Trial& t) {
  static const std::string insert = fmt::format(
      "INSERT INTO trials (setting_id, {}) "
      "VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, nullif(?, ''), ?, ?, ?) "
      "ON CONFLICT (id) DO NOTHING",
      trial_columns);
  return connection.execute(insert, id, t.id, t.variant, to_json(t.config), t.size_generic, t.hash,
                            name_of(t.status), t.detail, t.timer, t.time_us, t.spread, t.samples, t.bare_us,
                            t.disturbed, t.workspace_bytes, t.deterministic, t.spreads_nan, t.registers,
                            t.shared_bytes, t.occupancy, t.plan_hash, t.created_us, t.flaw,
                            t.verification) > 0;
}

std::optional<Trial> read_trial(const sql::Connection& connection, const std::string& trial_id,
                                const TuningKey& key) {
  static const std::string select = fmt::format("SELECT {} FROM trials WHERE id = ?", trial_columns);
  sql::Rows row = connection.query(select, trial_id);
  return row.next() ? std::optional(trial_in(row, key, connection.name())) : std::nullopt;
}

std::optional<Trial> find_trial(const sql::Connection& connection, KeyId id, const TuningKey& key,
                                const std::function<bool(const Trial&)>& is_wanted) {
  sql::Rows rows =
      connection.query(fmt::format("SELECT {} FROM trials WHERE setting_id = ?", trial_columns), id);
  while (rows.next()) {
    if (Trial trial = trial_in(rows, key, connection.name()); is_wanted(trial)) return trial;
  }
  return std::nullopt;
}

std::vector<Trial> read_trials(const sql::Connection& connection, KeyId id, const TuningKey& key) {
  return trials_where(connection, id, key, "1");
}

std::vector<Trial> read_deciding_trials(const sql::Connection& connection, KeyId id, const TuningKey& key) {
  return trials_where(connection, id, key,
                      "plan_hash IS NOT NULL OR flaw != '' OR status IN ('wrong', 'crashed', 'timeout')");
}

std::optional<Pin> read_pin(const sql::Connection& connection, KeyId id) {
  sql::Rows row =
      connection.query("SELECT variant, config FROM pins WHERE setting_id = ? AND variant != ''", id);
  if (!row.next()) return std::nullopt;
  return Pin{row.text(), config_from_json(row.text())};
}

}  // namespace convtune
