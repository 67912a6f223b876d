#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "convtune/dispatcher.h"
#include "db/database.h"
#include "ops/spec.h"
#include "runtime/handle_state.h"
#include "runtime/last_resort.h"

namespace convtune {

// Picks the Plan for a layer, and loads it. Use it from one thread at a time.
class Chooser {
 public:
  Chooser(const std::filesystem::path& database, DispatcherOptions options);

  // Throws InputError, with the remedy, if nothing can run it.
  Handle choose(std::string_view spec, const ResolveOptions& options);
  // Why a layer's own winner does not run, by spec.
  const std::map<std::string, std::string>& misses() const { return misses_; }

 private:
  struct Request {
    Problem problem;
    std::size_t alignment = 0;
    std::string spec = to_spec(problem);
    std::vector<std::string> skipped;
    bool met_unusable = false;
    bool met_retired = false;
    bool met_retired_user_kernel = false;
    std::string no_last_resort;  // why cuDNN's heuristic cannot stand in
  };

  std::optional<Handle::State> best_for(Request& request);
  std::optional<Handle::State> first_usable(const TuningKey& key, Request& request);
  std::optional<Handle::State> try_finalist(const Trial& trial, Request& request);
  std::optional<Handle::State> stand_in(Request& request);
  std::string why_missed(const Request& request) const;
  std::string remedy(const Request& request) const;

  std::filesystem::path path_;
  DispatcherOptions options_;
  FileSet host_files_;
  Database database_;
  std::shared_ptr<Device> device_;
  Gpu gpu_;
  std::map<std::string, std::shared_ptr<const Executable>> loaded_;  // by plan hash; null until it has loaded
  std::map<std::string, std::string> misses_;
  LastResort last_resort_;
};

}  // namespace convtune
