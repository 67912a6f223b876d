#include "db/tables/workload_rows.h"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <map>
#include <set>
#include <tuple>

#include "base/hash.h"
#include "ops/spec.h"

namespace convtune {
namespace {

std::string text_of(const Layer& layer) {
  return fmt::format("{}:{} {} {}\n", layer.name.size(), layer.name, layer.count, to_spec(layer.problem));
}

std::string hash_of(const std::vector<Layer>& layers) {
  std::string text;
  for (const Layer& layer : layers) text += text_of(layer);
  return content_hash(text);
}

bool includes(const std::vector<Layer>& whole, const std::vector<Layer>& part) {
  std::set<std::string> texts;
  for (const Layer& layer : whole) texts.insert(text_of(layer));
  return std::ranges::all_of(part, [&](const Layer& layer) { return texts.contains(text_of(layer)); });
}

std::vector<Layer> layers_of(const sql::Connection& sql, const std::string& workload) {
  std::vector<Layer> layers;
  sql::Rows row =
      sql.query("SELECT name, count, spec FROM layers WHERE workload = ? ORDER BY position", workload);
  while (row.next()) layers.push_back({row.text(), row.integer(), parse_spec(row.text())});
  return layers;
}

bool is_taken(const sql::Connection& sql, const std::string& name) {
  return sql.integer("SELECT 1 FROM workloads WHERE name = ?", name).has_value();
}

// The workloads of one title. What it holds does not depend on the order of its puts.
class Namesakes {
 public:
  // Where the origin is unknown, the hash stands for it: then nothing replaces it.
  struct Version {
    std::string origin;
    std::string hash;  // of its layers
    int64_t first_us = 0;
    int64_t created_us = 0;  // 0 in an export
  };

  Namesakes(const sql::Connection& sql, std::string title) : title_(std::move(title)) {
    sql::Rows row = sql.query(
        "SELECT workload, 1, origin, first_us, created_us FROM workload_origins WHERE title = ?1 UNION ALL "
        "SELECT name, 0, '', created_us, created_us FROM workloads "
        "WHERE name = ?1 AND NOT EXISTS (SELECT 1 FROM workload_origins WHERE workload = ?1)",
        title_);
    while (row.next()) {
      const auto [stored, is_new] = stored_hashes_.try_emplace(row.text());
      if (is_new) stored->second = keep(layers_of(sql, stored->first));
      const bool has_origin = row.integer() != 0;
      const std::string origin = row.text();
      put({has_origin ? origin : stored->second, stored->second, row.integer(), row.integer()});
    }
  }

  // Returns their hash.
  std::string keep(const std::vector<Layer>& layers) {
    return layers_.try_emplace(hash_of(layers), layers).first->first;
  }

  void put(const Version& version) {
    Version& kept = versions_.try_emplace(version.origin, version).first->second;
    const int64_t first_us = std::min(kept.first_us, version.first_us);
    if (std::tie(version.created_us, version.hash) > std::tie(kept.created_us, kept.hash)) kept = version;
    kept.first_us = first_us;
  }

  void put_all(const Namesakes& other) {
    layers_.insert(other.layers_.begin(), other.layers_.end());
    for (const auto& [origin, version] : other.versions_) put(version);
  }

  // Returns whether it replaces other layers.
  bool put_latest(const std::string& origin, const std::string& hash, int64_t now_us) {
    Version version{origin, hash, now_us, now_us};
    for (const auto& [_, other] : versions_)
      version.created_us = std::max(version.created_us, other.created_us + 1);
    version.first_us = version.created_us;
    // Equal layers of unknown origin were most likely these.
    if (const auto unknown = versions_.extract(hash)) version.first_us = unknown.mapped().first_us;
    const bool replaces = versions_.contains(origin) && versions_.at(origin).hash != hash;
    put(version);
    return replaces;
  }

  // Returns the names, by hash. The first to be stored has the title itself.
  std::map<std::string, std::string> write(const sql::Connection& sql) const {
    sql.execute("DELETE FROM workload_origins WHERE title = ?", title_);
    for (const auto& [name, hash] : stored_hashes_) {
      sql.execute("DELETE FROM layers WHERE workload = ?", name);
      sql.execute("DELETE FROM workloads WHERE name = ?", name);
    }
    std::map<std::string, std::string> names;
    for (const Version& version : oldest_first()) {
      const auto [named, is_new] = names.try_emplace(version.hash);
      if (is_new) named->second = insert(sql, names.size() == 1 ? title_ : qualified(version), version);
      sql.execute("INSERT INTO workload_origins VALUES (?, ?, ?, ?, ?)", title_, version.origin,
                  named->second, version.first_us, version.created_us);
    }
    return names;
  }

 private:
  bool is_exported_part(const Version& version) const {
    return version.created_us == 0 && std::ranges::any_of(versions_, [&](const auto& other) {
             return other.second.created_us > 0 &&
                    includes(layers_.at(other.second.hash), layers_.at(version.hash));
           });
  }

  std::vector<Version> oldest_first() const {
    std::vector<Version> versions;
    for (const auto& [origin, version] : versions_) {
      if (!is_exported_part(version)) versions.push_back(version);
    }
    std::ranges::stable_sort(versions, {}, &Version::first_us);
    return versions;
  }

  std::string qualified(const Version& version) const {
    const std::filesystem::path file = version.origin;
    if (!file.is_absolute()) return fmt::format("{} {}", title_, version.hash.substr(0, 8));
    return fmt::format("{} from {}", title_, (file.parent_path().filename() / file.filename()).string());
  }

  std::string insert(const sql::Connection& sql, const std::string& wanted, const Version& version) const {
    std::string name = wanted;
    for (int number = 2; is_taken(sql, name); ++number) name = fmt::format("{} #{}", wanted, number);
    sql.execute("INSERT INTO workloads VALUES (?, ?, ?)", name, version.hash, version.created_us);
    int position = 0;
    for (const Layer& layer : layers_.at(version.hash)) {
      sql.execute("INSERT INTO layers VALUES (?, ?, ?, ?, ?)", name, position++, layer.name, layer.count,
                  to_spec(layer.problem));
    }
    return name;
  }

  std::string title_;
  std::map<std::string, std::string> stored_hashes_;  // by name, as they were read
  std::map<std::string, std::vector<Layer>> layers_;  // by hash
  std::map<std::string, Version> versions_;           // by origin
};

}  // namespace

std::vector<Workload> read_workloads(const sql::Connection& sql) {
  std::vector<Workload> found;
  for (sql::Rows row = sql.query("SELECT DISTINCT workload FROM layers ORDER BY 1"); row.next();) {
    const std::string name = row.text();
    found.push_back({name, layers_of(sql, name)});
  }
  return found;
}

AddedWorkload add_workload(const sql::Connection& sql, const Workload& workload, const std::string& origin,
                           int64_t now_us) {
  Namesakes namesakes(sql, workload.name);
  const std::string hash = namesakes.keep(workload.layers);
  const bool replaces = namesakes.put_latest(origin, hash, now_us);
  return {namesakes.write(sql).at(hash), replaces};
}

void export_workload(const sql::Connection& target, const Workload& workload) {
  Namesakes namesakes(target, workload.name);
  const std::string hash = namesakes.keep(workload.layers);
  namesakes.put({hash, hash});
  namesakes.write(target);
}

void merge_workloads(const sql::Connection& source, const sql::Connection& target) {
  sql::Rows row = source.query(
      "SELECT title FROM workload_origins UNION "
      "SELECT name FROM workloads WHERE name NOT IN (SELECT workload FROM workload_origins) ORDER BY 1");
  while (row.next()) {
    const std::string title = row.text();
    // An export has no titles, only the names that its source gave.
    const bool is_exported = source.integer("SELECT created_us FROM workloads WHERE name = ?", title) == 0;
    if (is_exported &&
        target.integer("SELECT 1 FROM workload_origins WHERE workload = ?1 AND title != ?1", title) &&
        includes(layers_of(target, title), layers_of(source, title))) {
      continue;
    }
    Namesakes namesakes(target, title);
    namesakes.put_all(Namesakes(source, title));
    namesakes.write(target);
  }
}

}  // namespace convtune
