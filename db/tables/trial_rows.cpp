#include "db/tables/trial_rows.h"

#include <fmt/core.h>

#include <type_traits>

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
    NamedField{"created_us", &Search::created_us}};
// clang-format on

template <class Value>
auto to_cell(const Value& value) {
  if constexpr (std::is_enum_v<Value>)
    return name_of(value);
  else if constexpr (std::is_same_v<Value, Config>)
    return to_json(value);
  else
    return value;
}

template <class Value>
void read_cell(sql::Rows& row, const char* column, const std::string& database, Value& value) {
  if constexpr (std::is_enum_v<Value>) {
    const std::string name = row.text();
    if (!from_name<Value>(name)) {
      throw InputError(
          fmt::format("the database {} is damaged: a row has the {} '{}', which is none of {}. "
                      "Restore a copy, or tune into a new file.",
                      database, column, name, all_names<Value>()));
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

  // The first that `is_wanted` accepts. What no column holds is as in `record`.
  std::optional<Record> find(const sql::Connection& connection, const std::string& condition,
                             const auto& parameter, Record record, const auto& is_wanted) const {
    for (sql::Rows row = connection.query(select_ + condition, parameter); row.next();) {
      const auto read = [&](auto... field) {
        (read_cell(row, field.name, connection.name(), record.*field.member), ...);
      };
      std::apply(read, fields);
      if (is_wanted(record)) return record;
    }
    return std::nullopt;
  }

  std::vector<Record> oldest_first(const sql::Connection& connection, KeyId id, const Record& record,
                                   const char* condition = "1") const {
    std::vector<Record> all;
    find(connection, fmt::format("key_id = ? AND ({}) ORDER BY created_us, id", condition), id, record,
         [&](const Record& each) {
           all.push_back(each);
           return false;
         });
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

std::optional<Trial> read_trial(const sql::Connection& connection, const std::string& trial_id,
                                const TuningKey& key) {
  return trials().find(connection, "id = ?", trial_id, {.key = key}, [](const Trial&) { return true; });
}

std::optional<Trial> find_trial(const sql::Connection& connection, KeyId id, const TuningKey& key,
                                const std::function<bool(const Trial&)>& is_wanted) {
  return trials().find(connection, "key_id = ?", id, {.key = key}, is_wanted);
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

}  // namespace convtune
