#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "db/results/records.h"
#include "ops/workload.h"

namespace convtune {

class Store;

// One tuning database. Each write is one transaction, complete on return. Use it from one thread at a time.
// Failures throw InputError, and leave the file as it was.
class Database {
 public:
  // The file must exist. Works on a read-only file or folder. Each read sees all that was committed before
  // it.
  static Database open_for_reading(const std::filesystem::path& path);
  // Creates the file if it is missing. Refuses if another machine is writing it.
  static Database open_for_writing(const std::filesystem::path& path);

  Database(Database&&) noexcept;
  Database& operator=(Database&&) noexcept;
  ~Database();

  // Replaces only the layers that the same origin, such as a file's absolute path, gave under the same name.
  AddedWorkload add_workload(const Workload& workload, const std::string& origin = {});
  // An empty id and a zero created_us are filled in, here and in conclude().
  void add_trial(const Trial& trial);

  // What ends the tuning of a layer. Stored at once, so that readers never see half a result.
  struct Conclusion {
    TuningKey key;
    std::vector<Trial> finalists;
    std::vector<std::string> plans;  // serialized; a finalist's plan_hash is the content_hash() of one
    std::vector<Search> searches;
    std::optional<double> floor_us;
  };
  void conclude(const Conclusion& conclusion);

  // Nothing unpins.
  void set_pin(const TuningKey& key, const std::optional<Pin>& pin);

  // While the result lives, every read sees the same moment. Write nothing meanwhile.
  [[nodiscard]] std::shared_ptr<void> snapshot() const;

  std::vector<Gpu> gpus() const;
  // Every tuning key that has a trial.
  std::vector<TuningKey> keys() const;
  std::vector<Workload> workloads() const;
  // The name that a stored workload gives this layer; empty if none does.
  std::string layer_name(const std::string& spec) const;
  // The layers with this family_key() that have a trial in this GPU and cache mode.
  std::vector<std::string> specs_in_family(const std::string& family, const Gpu& gpu,
                                           const std::string& cache) const;

  std::vector<Trial> trials(const TuningKey& key) const;  // oldest first
  // Those with a time, fastest first, and then the others. It holds a few at a time, and no lock in `visit`.
  void for_each_trial(const TuningKey& key, const std::function<void(Trial)>& visit) const;
  std::optional<Trial> any_trial(const TuningKey& key, const Restrictions& restrictions = {}) const;
  std::vector<Search> searches(const TuningKey& key) const;
  std::optional<double> floor_us(const TuningKey& key) const;
  std::optional<Pin> pin(const TuningKey& key) const;
  CudnnTimes cudnn_times(const TuningKey& key, const std::string& timer) const;

  // The finalists that may run, best first: the first is the winner. One trial stands for each candidate.
  std::vector<Trial> ranking(const TuningKey& key, const Restrictions& restrictions = {}) const;
  // Every finalist that stands, fastest first: the flawed and the retired too.
  std::vector<Trial> finalists(const TuningKey& key) const;
  // Those that would rank before the winner, were they not flawed or retired. A retired one is listed only
  // until the layer is tuned again.
  std::vector<Trial> passed_over(const TuningKey& key, const Restrictions& restrictions = {}) const;
  // Nothing if it is missing, or no longer has this hash.
  std::optional<std::string> plan(const std::string& plan_hash) const;

  // For the rest of db/.
  const Store& store() const { return *store_; }

 private:
  explicit Database(std::unique_ptr<Store> store);
  std::unique_ptr<Store> store_;
};

// Whether it holds any SQLite database, or has the name of a file that belongs beside one, such as its log.
bool is_sqlite_file(const std::filesystem::path& path);

}  // namespace convtune
