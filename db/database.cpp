#include "db/database.h"

#include <fmt/core.h>
#include <glib.h>

#include <algorithm>
#include <cmath>

#include "base/hash.h"
#include "db/file/file.h"
#include "db/file/sqlite_files.h"
#include "db/results/ranking.h"
#include "db/store.h"
#include "db/tables/workload_rows.h"

namespace convtune {
namespace {

// The time for a record that follows the one that `latest_query` finds, even if that came from a machine
// whose clock is ahead.
int64_t next_time_us(const Store& store, std::string_view latest_query, KeyId id) {
  return std::max(g_get_real_time(), store.sql().integer(latest_query, id).value_or(0) + 1);
}

void put_new_trial(const Store& store, Trial trial) {
  const KeyId id = store.find_or_add(trial.key);
  if (trial.id.empty()) trial.id = random_id();
  if (trial.created_us == 0) {
    trial.created_us = next_time_us(store, "SELECT max(created_us) FROM trials WHERE key_id = ?", id);
  }
  if (trial.is_finalist() && !store.sql().integer("SELECT 1 FROM plans WHERE hash = ?", trial.plan_hash)) {
    throw Error(fmt::format("cannot store a finalist of {} for '{}' without its Plan {}.", trial.variant,
                            trial.key.spec, trial.plan_hash));
  }
  insert_trial(store.sql(), id, trial);
}

Gpu read_gpu(sql::Rows& row) {
  return {row.text(), static_cast<int>(row.integer()), static_cast<int>(row.integer())};
}

std::vector<std::string> first_column(sql::Rows rows) {
  std::vector<std::string> texts;
  while (rows.next()) texts.push_back(rows.text());
  return texts;
}

}  // namespace

Database::Database(std::unique_ptr<Store> store) : store_(std::move(store)) {}
Database::Database(Database&&) noexcept = default;
Database& Database::operator=(Database&&) noexcept = default;
Database::~Database() = default;

Database Database::open_for_reading(const std::filesystem::path& path) {
  return Database(std::make_unique<Store>(sql::open_reader(path)));
}

Database Database::open_for_writing(const std::filesystem::path& path) {
  return Database(std::make_unique<Store>(sql::open_writer(path)));
}

AddedWorkload Database::add_workload(const Workload& workload, const std::string& origin) {
  auto transaction = store_->begin_write();
  AddedWorkload added = convtune::add_workload(store_->sql(), workload, origin, g_get_real_time());
  transaction.commit();
  return added;
}

void Database::add_trial(const Trial& trial) {
  auto transaction = store_->begin_write();
  put_new_trial(*store_, trial);
  if (trial.is_finalist() || trial.revokes() || !trial.flaw.empty()) {
    store_->refresh_winner(trial.key);
  }
  transaction.commit();
}

void Database::conclude(const Conclusion& conclusion) {
  auto transaction = store_->begin_write();
  const KeyId id = store_->find_or_add(conclusion.key);
  for (const std::string& bytes : conclusion.plans) store_->put_plan(bytes);
  for (const Trial& trial : conclusion.finalists) put_new_trial(*store_, trial);
  const int64_t searched_us =
      next_time_us(*store_, "SELECT max(created_us) FROM searches WHERE key_id = ?", id);
  for (Search search : conclusion.searches) {
    search.id = random_id();
    search.created_us = searched_us;
    insert_search(store_->sql(), id, search);
  }
  if (conclusion.floor_us && std::isfinite(*conclusion.floor_us)) {
    store_->put_floor(id, *conclusion.floor_us,
                      next_time_us(*store_, "SELECT created_us FROM floors WHERE key_id = ?", id));
  }
  store_->refresh_winner(conclusion.key);
  transaction.commit();
}

void Database::set_pin(const TuningKey& key, const std::optional<Pin>& pin) {
  auto transaction = store_->begin_write();
  const KeyId id = store_->find_or_add(key);
  store_->put_pin(id, pin.value_or(Pin{}),
                  next_time_us(*store_, "SELECT created_us FROM pins WHERE key_id = ?", id));
  store_->refresh_winner(key);
  transaction.commit();
}

std::shared_ptr<void> Database::snapshot() const {
  return std::shared_ptr<sql::Transaction>(new sql::Transaction(store_->begin_read()));
}

std::vector<Gpu> Database::gpus() const {
  return store_->read([&] {
    std::vector<Gpu> found;
    sql::Rows rows =
        store_->sql().query("SELECT name, compute_capability, sm_count FROM gpus ORDER BY 1, 2, 3");
    while (rows.next()) found.push_back(read_gpu(rows));
    return found;
  });
}

std::vector<TuningKey> Database::keys() const {
  return store_->read([&] {
    std::vector<TuningKey> found;
    sql::Rows rows = store_->sql().query(
        "SELECT spec, name, compute_capability, sm_count, cache FROM tuning_keys s "
        "JOIN gpus g ON g.id = s.gpu_id "
        "WHERE EXISTS (SELECT 1 FROM trials WHERE key_id = s.id) ORDER BY 2, 3, 4, 5, 1");
    while (rows.next()) found.push_back({rows.text(), read_gpu(rows), rows.text()});
    return found;
  });
}

std::vector<Workload> Database::workloads() const {
  return store_->read([&] { return read_workloads(store_->sql()); });
}

std::string Database::layer_name(const std::string& spec) const {
  return store_->read([&] {
    sql::Rows row =
        store_->sql().query("SELECT name FROM layers WHERE spec = ? ORDER BY workload, position", spec);
    return row.next() ? row.text() : std::string();
  });
}

std::vector<std::string> Database::specs_in_family(const std::string& family, const Gpu& gpu,
                                                   const std::string& cache) const {
  return store_->read([&] {
    return first_column(store_->sql().query(
        "SELECT spec FROM tuning_keys s JOIN gpus g ON g.id = s.gpu_id "
        "WHERE name = ? AND compute_capability = ? AND sm_count = ? AND cache = ? AND family = ? "
        "AND EXISTS (SELECT 1 FROM trials WHERE key_id = s.id) ORDER BY +spec",
        gpu.name, gpu.compute_capability, gpu.sm_count, cache, family));
  });
}

std::vector<Trial> Database::trials(const TuningKey& key) const {
  return store_->read([&] { return read_trials(store_->sql(), store_->find(key), key); });
}

void Database::for_each_trial(const TuningKey& key, const std::function<void(Trial)>& visit) const {
  constexpr std::size_t batch = 256;
  const std::vector<std::string> ids = store_->read([&] {
    return first_column(store_->sql().query(
        "SELECT id FROM trials WHERE key_id = ? ORDER BY time_us IS NULL, time_us, created_us, id",
        store_->find(key)));
  });
  for (std::size_t first = 0; first < ids.size(); first += batch) {
    const std::span some = std::span(ids).subspan(first, std::min(batch, ids.size() - first));
    for (Trial& trial : store_->read([&] { return read_trials(store_->sql(), some, key); }))
      visit(std::move(trial));
  }
}

std::optional<Trial> Database::any_trial(const TuningKey& key, const Restrictions& restrictions) const {
  return store_->read([&] { return find_trial(store_->sql(), store_->find(key), key, restrictions); });
}

std::vector<Search> Database::searches(const TuningKey& key) const {
  return store_->read([&] { return read_searches(store_->sql(), store_->find(key)); });
}

std::optional<double> Database::floor_us(const TuningKey& key) const {
  return store_->read([&] {
    sql::Rows row = store_->sql().query("SELECT floor_us FROM floors WHERE key_id = ?", store_->find(key));
    return row.next() ? row.real() : std::nullopt;
  });
}

std::optional<Pin> Database::pin(const TuningKey& key) const {
  return store_->read([&] { return store_->pin(key); });
}

CudnnTimes Database::cudnn_times(const TuningKey& key, const std::string& timer) const {
  return store_->read([&] { return convtune::cudnn_times(store_->deciding_trials(key), timer); });
}

std::vector<Trial> Database::ranking(const TuningKey& key, const Restrictions& restrictions) const {
  return store_->read([&] { return rank(store_->deciding_trials(key), store_->pin(key), restrictions); });
}

std::vector<Trial> Database::finalists(const TuningKey& key) const {
  return store_->read([&] { return standing_finalists(store_->deciding_trials(key)); });
}

std::vector<Trial> Database::passed_over(const TuningKey& key, const Restrictions& restrictions) const {
  return store_->read([&] {
    const std::vector<Trial> deciding = store_->deciding_trials(key);
    std::vector<Trial> barred = barred_leaders(deciding, store_->pin(key), restrictions);
    std::erase_if(barred, [&](const Trial& trial) {
      return trial.flaw.empty() && !awaits_replacement(trial, deciding);
    });
    return barred;
  });
}

std::optional<std::string> Database::plan(const std::string& plan_hash) const {
  return store_->read([&] { return store_->plan(plan_hash); });
}

bool is_sqlite_file(const std::filesystem::path& path) {
  return sql::has_sqlite_header(path) || sql::belongs_beside_database(path);
}

}  // namespace convtune
