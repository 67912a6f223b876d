#include "db/tables/trial_rows.h"

#include <fmt/core.h>

#include <type_traits>

#include "db/results/ranking.h"

namespace convtune {
namespace {

// clang-format off
constexpr std::tuple search_fields{
    NamedField{"id", &Search::id}, NamedField{"variant", &Search::variant},
    NamedField{"first_hash", &Search::first_hash}, NamedField{"configs_hash", &Search::configs_hash},
    NamedField{"parameter_values", &Search::parameter_values},
    NamedField{"max_candidates", &Search::max_candidates},
    NamedField{"budget_seconds", &Search::budget_seconds}, NamedField{"exhaustive", &Search::exhaustive},
    NamedField{"max_workspace_bytes", &Search::max_workspace_bytes},
    NamedField{"deterministic", &Search::deterministic}, NamedField{"reach", &Search::reach},
    NamedField{"disturbed", &Search::disturbed}, NamedField{"verification", &Search::verification},
    NamedField{"created_us", &Search::created_us}, NamedField{"outrun_by", &Search::outrun_by}};
// clang-format on

const auto& to_cell(const auto& value) { return value; }
std::string to_cell(const Config& config) { return to_json(config); }
std::string_view to_cell(Status status) { return name_of(status); }
std::string_view to_cell(Reach reach) { return name_of(reach); }

template <class Value>
void read_cell(sql::Rows& row, const std::string& database, Value& value) {
  if constexpr (std::is_enum_v<Value>) {
    const std::string name = row.text();
    if (!from_name<Value>(name)) {
      throw InputError(
          fmt::format("the database {} is damaged: a row has '{}' for one of {}. Restore a copy, or tune "
                      "into a new file.",
                      database, name, all_names<Value>()));
    }
    value = *from_name<Value>(name);
  }
  if constexpr (std::is_same_v<Value, Config>) value = config_from_json(row.text());
  if constexpr (std::is_same_v<Value, std::string>) value = row.text();
  if constexpr (std::is_same_v<Value, std::optional<double>>) value = row.real();
  if constexpr (std::is_same_v<Value, double>) value = row.real().value_or(0);
  if constexpr (std::is_integral_v<Value>) value = static_cast<Value>(row.integer());
}

// A table with a column for each field of a record, beside the key's id.
template <class Record, const auto& fields>
class RecordTable {
 public:
  explicit RecordTable(std::string_view name) {
    std::string columns, marks;
    const auto add = [&](std::string_view column) {
      columns.append(columns.empty() ? "" : ", ").append(column);
      marks += column == "plan_hash" ? "nullif(?, ''), " : "?, ";
    };
    std::apply([&](auto... field) { (add(field.name), ...); }, fields);
    select_ = fmt::format("SELECT {} FROM {} WHERE ", columns, name);
    insert_ = fmt::format("INSERT INTO {} ({}, key_id) VALUES ({}?) ON CONFLICT (id) DO NOTHING", name,
                          columns, marks);
  }

  bool insert(const sql::Connection& connection, KeyId id, const Record& record) const {
    const auto execute = [&](auto... field) {
      return connection.execute(insert_, to_cell(record.*field.member)..., id);
    };
    return std::apply(execute, fields) > 0;
  }

  sql::Rows select(const sql::Connection& connection, const std::string& where, const auto& value) const {
    return connection.query(select_ + where, value);
  }

  // What no column holds stays as it is in `record`.
  Record record_in(sql::Rows& row, const sql::Connection& from, Record record) const {
    std::apply([&](auto... field) { (read_cell(row, from.name(), record.*field.member), ...); }, fields);
    return record;
  }

  std::vector<Record> oldest_first(const sql::Connection& connection, KeyId id, const Record& blank,
                                   const std::string& where = "1") const {
    std::vector<Record> all;
    sql::Rows row = select(connection, "key_id = ? AND (" + where + ") ORDER BY created_us, id", id);
    while (row.next()) all.push_back(record_in(row, connection, blank));
    return all;
  }

 private:
  std::string select_, insert_;
};

const auto& trials() {
  static const RecordTable<Trial, trial_fields> table("trials");
  return table;
}

auto searches() { return RecordTable<Search, search_fields>("searches"); }

}  // namespace

bool insert_trial(const sql::Connection& connection, KeyId id, const Trial& trial) {
  return trials().insert(connection, id, trial);
}

void insert_search(const sql::Connection& connection, KeyId id, const Search& search) {
  searches().insert(connection, id, search);
}

std::vector<Trial> read_trials(const sql::Connection& connection, std::span<const std::string> ids,
                               const TuningKey& key) {
  std::vector<Trial> found;
  for (const std::string& id : ids) {
    sql::Rows row = trials().select(connection, "id = ?", id);
    if (row.next()) found.push_back(trials().record_in(row, connection, {.key = key}));
  }
  return found;
}

std::optional<Trial> find_trial(const sql::Connection& connection, KeyId id, const TuningKey& key,
                                const Restrictions& restrictions) {
  for (sql::Rows row = trials().select(connection, "key_id = ?", id); row.next();) {
    if (Trial trial = trials().record_in(row, connection, {.key = key}); allows(restrictions, trial))
      return trial;
  }
  return std::nullopt;
}

std::vector<Trial> read_trials(const sql::Connection& connection, KeyId id, const TuningKey& key) {
  return trials().oldest_first(connection, id, {.key = key});
}

std::vector<Trial> read_deciding_trials(const sql::Connection& connection, KeyId id, const TuningKey& key) {
  return trials().oldest_first(
      connection, id, {.key = key},
      "plan_hash IS NOT NULL OR flaw != '' OR status IN ('wrong', 'crashed', 'timeout')");
}

std::vector<Search> read_searches(const sql::Connection& connection, KeyId id) {
  return searches().oldest_first(connection, id, {});
}

std::optional<Pin> read_pin(const sql::Connection& connection, KeyId id) {
  sql::Rows row = connection.query("SELECT variant, config FROM pins WHERE key_id = ? AND variant != ''", id);
  if (!row.next()) return std::nullopt;
  return Pin{row.text(), config_from_json(row.text())};
}

void store_winner(const sql::Connection& connection, KeyId id) {
  const std::vector<Trial> deciding = read_deciding_trials(connection, id, {});
  const std::vector<Trial> ranked = rank(deciding, read_pin(connection, id), {});
  const Trial winner = ranked.empty() ? Trial{} : ranked.front();
  const CudnnTimes cudnn = cudnn_times(deciding, winner.timer);
  connection.execute(
      "UPDATE tuning_keys SET winner_id = nullif(?, ''), cudnn_us = ?, cudnn_conv_us = ? WHERE id = ?",
      winner.id, cudnn.layer_us, cudnn.conv_us, id);
}

}  // namespace convtune
