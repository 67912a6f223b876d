#include "db/store.h"

#include <fmt/core.h>
#include <zlib.h>

#include "base/hash.h"
#include "db/ranking.h"
#include "ops/spec.h"

namespace convtune {
namespace {

constexpr std::string_view trial_columns =
    "id, variant, config, size_generic, hash, status, detail, timer, time_us, spread, samples, bare_us, "
    "disturbed, workspace_bytes, deterministic, spreads_nan, registers, shared_bytes, occupancy, plan_hash, "
    "created_us";

Status read_status(sql::Rows& row, const std::string& database) {
  const std::string name = row.text();
  if (const auto status = from_name<Status>(name)) return *status;
  throw InputError(
      fmt::format("the database {} is damaged: a trial has the status '{}', which is none of {}. "
                  "Restore a copy, or tune into a new file.",
                  database, name, all_names<Status>()));
}

Trial read_trial(sql::Rows& row, const Setting& setting, const std::string& database) {
  return {.id = row.text(),
          .setting = setting,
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
          .created_us = row.integer()};
}

std::string deflated(const std::string& bytes) {
  uLongf size = compressBound(bytes.size());
  std::string packed(size, 0);
  if (compress(reinterpret_cast<Bytef*>(packed.data()), &size, reinterpret_cast<const Bytef*>(bytes.data()),
               bytes.size()) != Z_OK) {
    throw std::bad_alloc();
  }
  packed.resize(size);
  return packed;
}

// Nothing if the data is damaged.
std::optional<std::string> inflated(const std::string& packed, uLongf size) {
  constexpr uLongf best_ratio = 1032;  // of the format
  if (size > best_ratio * packed.size()) return std::nullopt;
  std::string bytes(size, 0);
  const int result = uncompress(reinterpret_cast<Bytef*>(bytes.data()), &size,
                                reinterpret_cast<const Bytef*>(packed.data()), packed.size());
  return result == Z_OK ? std::optional(std::move(bytes)) : std::nullopt;
}

}  // namespace

void Store::give_up_reading() const {
  throw InputError(fmt::format(
      "another machine began to write the database {} while this command read it. Run the command again.",
      name()));
}

SettingId Store::find(const Setting& setting) const {
  const Gpu& gpu = setting.gpu;
  return sql()
      .integer(
          "SELECT s.id FROM settings s JOIN gpus g ON g.id = s.gpu_id "
          "WHERE spec = ? AND cache = ? AND name = ? AND compute_capability = ? AND sm_count = ?",
          setting.spec, setting.cache, gpu.name, gpu.compute_capability, gpu.sm_count)
      .value_or(0);
}

SettingId Store::find_or_add(const Setting& setting) const {
  if (const SettingId id = find(setting)) return id;
  const Gpu& gpu = setting.gpu;
  sql().execute("INSERT OR IGNORE INTO gpus (name, compute_capability, sm_count) VALUES (?, ?, ?)", gpu.name,
                gpu.compute_capability, gpu.sm_count);
  sql().execute(
      "INSERT INTO settings (spec, cache, family, gpu_id) "
      "SELECT ?, ?, ?, id FROM gpus WHERE name = ? AND compute_capability = ? AND sm_count = ?",
      setting.spec, setting.cache, family_key(parse_spec(setting.spec)), gpu.name, gpu.compute_capability,
      gpu.sm_count);
  return find(setting);
}

bool Store::put_trial(SettingId id, const Trial& t) const {
  static const std::string insert = fmt::format(
      "INSERT INTO trials (setting_id, {}) "
      "VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, nullif(?, ''), ?) "
      "ON CONFLICT (id) DO NOTHING",
      trial_columns);
  return sql().execute(insert, id, t.id, t.variant, to_json(t.config), t.size_generic, t.hash,
                       name_of(t.status), t.detail, t.timer, t.time_us, t.spread, t.samples, t.bare_us,
                       t.disturbed, t.workspace_bytes, t.deterministic, t.spreads_nan, t.registers,
                       t.shared_bytes, t.occupancy, t.plan_hash, t.created_us) > 0;
}

void Store::put_plan(const std::string& bytes) const {
  const std::string hash = content_hash(bytes);
  if (plan(hash)) return;
  // Replacing repairs a damaged copy.
  sql().execute("REPLACE INTO plans VALUES (?, ?, ?)", hash, sql::Blob{deflated(bytes)}, bytes.size());
}

void Store::put_search(SettingId id, const std::string& variant, const std::string& fingerprint,
                       int64_t created_us) const {
  sql().execute(
      "INSERT INTO searches VALUES (?, ?, ?, ?) ON CONFLICT (setting_id, variant, fingerprint) "
      "DO UPDATE SET created_us = excluded.created_us WHERE excluded.created_us > created_us",
      id, variant, fingerprint, created_us);
}

void Store::put_floor(SettingId id, double floor_us, int64_t created_us) const {
  sql().execute(
      "INSERT INTO floors VALUES (?, ?, ?) ON CONFLICT (setting_id) "
      "DO UPDATE SET floor_us = excluded.floor_us, created_us = excluded.created_us "
      "WHERE (excluded.created_us, excluded.floor_us) > (created_us, floor_us)",
      id, floor_us, created_us);
}

void Store::put_pin(SettingId id, const Pin& pin, int64_t created_us) const {
  sql().execute(
      "INSERT INTO pins VALUES (?, ?, ?, ?) ON CONFLICT (setting_id) "
      "DO UPDATE SET variant = excluded.variant, config = excluded.config, created_us = excluded.created_us "
      "WHERE (excluded.created_us, excluded.variant, excluded.config) > (created_us, variant, config)",
      id, pin.variant, to_json(pin.config), created_us);
}

void Store::refresh_winner(const Setting& setting) const {
  const std::vector<Trial> deciding = deciding_trials(setting);
  const std::vector<Trial> ranked = rank(deciding, pin(setting), {});
  const Trial winner = ranked.empty() ? Trial{} : ranked.front();
  const CudnnTimes cudnn = cudnn_times(deciding, winner.timer);
  sql().execute("UPDATE settings SET winner_id = nullif(?, ''), cudnn_us = ?, cudnn_conv_us = ? WHERE id = ?",
                winner.id, cudnn.layer_us, cudnn.conv_us, find(setting));
}

std::vector<Trial> Store::trials(const Setting& setting) const { return trials_where(setting, "1"); }

std::vector<Trial> Store::trials(const Setting& setting, std::span<const std::string> ids) const {
  static const std::string select = fmt::format("SELECT {} FROM trials WHERE id = ?", trial_columns);
  std::vector<Trial> found;
  for (const std::string& id : ids) {
    if (sql::Rows row = sql().query(select, id); row.next())
      found.push_back(read_trial(row, setting, name()));
  }
  return found;
}

std::optional<Trial> Store::any_trial(const Setting& setting, const Restrictions& restrictions) const {
  sql::Rows rows =
      sql().query(fmt::format("SELECT {} FROM trials WHERE setting_id = ?", trial_columns), find(setting));
  while (rows.next()) {
    if (Trial trial = read_trial(rows, setting, name()); allows(restrictions, trial)) return trial;
  }
  return std::nullopt;
}

std::vector<Trial> Store::deciding_trials(const Setting& setting) const {
  return trials_where(setting, "plan_hash IS NOT NULL OR status IN ('wrong', 'crashed', 'timeout')");
}

std::vector<Trial> Store::trials_where(const Setting& setting, std::string_view condition) const {
  sql::Rows rows =
      sql().query(fmt::format("SELECT {} FROM trials WHERE setting_id = ? AND ({}) ORDER BY created_us, id",
                              trial_columns, condition),
                  find(setting));
  std::vector<Trial> found;
  while (rows.next()) found.push_back(read_trial(rows, setting, name()));
  return found;
}

std::optional<std::string> Store::plan(const std::string& hash) const {
  sql::Rows row = sql().query("SELECT bytes, inflated_size FROM plans WHERE hash = ?", hash);
  if (!row.next()) return std::nullopt;
  std::optional<std::string> bytes = row.text();
  if (const int64_t size = row.integer()) bytes = inflated(*bytes, size);
  return bytes && content_hash(*bytes) == hash ? bytes : std::nullopt;
}

std::optional<Pin> Store::pin(const Setting& setting) const {
  sql::Rows row =
      sql().query("SELECT variant, config FROM pins WHERE setting_id = ? AND variant != ''", find(setting));
  if (!row.next()) return std::nullopt;
  return Pin{row.text(), config_from_json(row.text())};
}

}  // namespace convtune
