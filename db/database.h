#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "db/records.h"
#include "ops/workload.h"

namespace convtune {

// One tuning database. Each write is one transaction, complete on return. Use it from one thread at a time.
// Failures throw InputError, and leave the file as it was.
class Database {
 public:
  // The file must exist. Works on a read-only file or folder.
  static Database open_for_reading(const std::filesystem::path& path);
  // Creates the file if it is missing.
  static Database open_for_writing(const std::filesystem::path& path);

  Database(Database&&) noexcept;
  Database& operator=(Database&&) noexcept;
  ~Database();

  // Replaces a stored workload of the same name.
  void add_workload(const Workload& workload);
  void add_trial(const Trial& trial);

  // What ends the tuning of a layer. Stored at once, so that readers never see half a result.
  struct Conclusion {
    Setting setting;
    std::vector<Trial> finalists;
    std::vector<std::string> plans;  // serialized; a finalist's plan_hash is the content_hash() of one
    std::vector<Search> searches;
    std::optional<double> floor_us;
  };
  void conclude(const Conclusion& conclusion);

  std::vector<Gpu> gpus() const;
  std::vector<Workload> workloads() const;
  // Every layer that has a trial in this GPU and cache mode.
  std::vector<std::string> specs(const Gpu& gpu, const std::string& cache) const;
  // Those of them with this family_key().
  std::vector<std::string> specs_in_family(const std::string& family, const Gpu& gpu,
                                           const std::string& cache) const;

  std::vector<Trial> trials(const Setting& setting) const;  // oldest first
  std::vector<Search> searches(const Setting& setting) const;
  std::optional<double> floor_us(const Setting& setting) const;

  // The finalists that may run, best first: the first is the winner. One trial stands for each candidate.
  std::vector<Trial> ranking(const Setting& setting, const Restrictions& restrictions = {}) const;
  // Nothing if it is missing, or no longer has this hash.
  std::optional<std::string> plan(const std::string& plan_hash) const;

 private:
  struct State;
  explicit Database(std::unique_ptr<State> state);
  std::unique_ptr<State> state_;
};

}  // namespace convtune
