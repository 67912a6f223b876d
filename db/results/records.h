#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <tuple>

#include "base/integers.h"
#include "base/names.h"
#include "ops/config.h"

namespace convtune {

enum class Status { ok, wrong, crashed, timeout, build_failed, pruned };
constexpr auto enum_names(Status) {
  return std::to_array<std::string_view>({"ok", "wrong", "crashed", "timeout", "build_failed", "pruned"});
}

// A GPU model, or the host device (compute capability 0). Cards of one model share their results.
struct Gpu {
  std::string name;
  int compute_capability = 0;
  int sm_count = 0;

  bool operator==(const Gpu&) const = default;
};

// What results are stored under. Times compete only within one key.
struct TuningKey {
  std::string spec;
  Gpu gpu;
  std::string cache = "cold";  // or "hot"
};

// The version of this release's verification. It rises with each rule in db/results/retirement.cpp.
int current_verification();

// What happened to one candidate. Immutable once stored.
struct Trial {
  std::string id;  // random_id()
  TuningKey key;
  std::string variant;
  Config config;
  bool size_generic = false;
  // Of what produced it: sources, constants, options, compiler, launches, library version.
  std::string hash;
  Status status = Status::ok;
  std::string detail;  // why it failed

  std::string timer;              // "cupti", "events" or "host"
  std::optional<double> time_us;  // the median; of a pruned trial's few samples, so rough
  std::optional<double> spread;   // interquartile range over median
  int samples = 0;
  std::optional<double> bare_us;     // a library's convolution alone, without the epilogue
  std::optional<double> packing_us;  // of a finalist's weights, apart from its time
  bool disturbed = false;            // the GPU was throttled or shared

  int64_t workspace_bytes = 0;
  bool deterministic = true;
  bool spreads_nan = false;
  bool overlaps = false;  // each of its launches may start before the one before it has ended
  int registers = 0;
  int shared_bytes = 0;
  double occupancy = 0;

  // Set for finalists: they were timed again, interleaved, and their Plans are stored. Only they can win.
  std::string plan_hash;
  int64_t created_us = 0;  // since the Unix epoch

  std::string flaw;                           // why it is only a baseline, and may not win; empty if it may
  int verification = current_verification();  // the version that judged it

  bool is_finalist() const { return !plan_hash.empty(); }
  bool is_timed() const { return status == Status::ok || status == Status::pruned; }
  bool is_fault() const {
    return status == Status::wrong || status == Status::crashed || status == Status::timeout;
  }
  // Whether it takes the candidate's earlier results out of the running. A failed build does only if it was
  // of a stored Plan: otherwise it may be the machine's fault, such as a full disk.
  bool revokes() const { return is_fault() || (status == Status::build_failed && is_finalist()); }
};

template <class Member>
struct NamedField {
  const char* name;
  Member member;
};
template <class Member>
NamedField(const char*, Member) -> NamedField<Member>;

// Every field but the key, by the name of its column. The database and the worker's messages loop over these.
// clang-format off
constexpr std::tuple trial_fields{
    NamedField{"id", &Trial::id}, NamedField{"variant", &Trial::variant},
    NamedField{"config", &Trial::config}, NamedField{"size_generic", &Trial::size_generic},
    NamedField{"hash", &Trial::hash}, NamedField{"status", &Trial::status},
    NamedField{"detail", &Trial::detail}, NamedField{"flaw", &Trial::flaw},
    NamedField{"timer", &Trial::timer}, NamedField{"time_us", &Trial::time_us},
    NamedField{"spread", &Trial::spread}, NamedField{"samples", &Trial::samples},
    NamedField{"bare_us", &Trial::bare_us}, NamedField{"disturbed", &Trial::disturbed},
    NamedField{"workspace_bytes", &Trial::workspace_bytes},
    NamedField{"deterministic", &Trial::deterministic}, NamedField{"spreads_nan", &Trial::spreads_nan},
    NamedField{"registers", &Trial::registers}, NamedField{"shared_bytes", &Trial::shared_bytes},
    NamedField{"occupancy", &Trial::occupancy}, NamedField{"plan_hash", &Trial::plan_hash},
    NamedField{"created_us", &Trial::created_us}, NamedField{"verification", &Trial::verification},
    NamedField{"overlaps", &Trial::overlaps}, NamedField{"packing_us", &Trial::packing_us}};
// clang-format on

// How far a search got: less far than the default, as far, as far as --thorough, or through all of its
// configs.
enum class Reach { cut_short, usual, thorough, whole };
constexpr auto enum_names(Reach) {
  return std::to_array<std::string_view>({"cut_short", "usual", "thorough", "whole"});
}

// A finished search of one variant's configs. A layer is tuned when each variant has one that is current.
// Immutable once stored.
struct Search {
  std::string id;  // random_id()
  std::string variant;
  std::string first_hash;        // of its first candidate, which stands for the sources, compiler and library
  std::string configs_hash;      // of the list that it chose from
  std::string parameter_values;  // in that list, as "rows=2,rows=4"; empty if --config narrowed it

  // The user's limits; 0 for none.
  int64_t max_candidates = 0;
  double budget_seconds = 0;
  bool exhaustive = false;
  // The restrictions, only if they ruled out a candidate and so steered the search elsewhere.
  int64_t max_workspace_bytes = INT64_MAX;
  bool deterministic = false;

  Reach reach = Reach::usual;
  // Less than a thorough search spends little on a variant that is behind, so it holds only while this one
  // leads.
  std::string outrun_by;
  bool disturbed = false;
  int verification = current_verification();
  int64_t created_us = 0;
};

// The user's choice of winner. It names no hash, so that it outlives a change to the kernel.
struct Pin {
  std::string variant;
  Config config;

  bool names(const Trial& trial) const { return trial.variant == variant && trial.config == config; }
};

struct AddedWorkload {
  std::string name;  // longer than the one given, if that belongs to other layers from another origin
  bool replaces = false;
};

// The variant that speed-ups are measured against.
constexpr std::string_view cudnn_variant = "cudnn";

struct CudnnTimes {
  std::optional<double> layer_us;  // the whole layer
  std::optional<double> conv_us;   // the convolution alone
};

// The user's limits on what may win.
struct Restrictions {
  std::optional<int64_t> max_workspace_bytes;
  bool deterministic = false;
  std::string variant_glob;  // empty for all
  Config config;
  bool training = false;  // the weights change before each run, so their packing counts
};

}  // namespace convtune
