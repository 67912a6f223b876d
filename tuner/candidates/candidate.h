#pragma once

#include <optional>
#include <string>

#include "db/results/records.h"
#include "tuner/worker/messages.h"
#include "variants/variant.h"

namespace convtune {

// A variant with one config, and the Plan that it makes of a layer.
struct Candidate {
  std::string variant;
  Config config;
  Plan plan;
  std::string hash;     // see Trial::hash
  std::string refusal;  // why there is no Plan; empty if there is one

  std::string label() const;
  bool calls_library() const;
};

// In both, the row multiples are those in the config.
Plan plan_of(const Variant& variant, const Target& target, const Config& config);
Candidate make_candidate(const Variant& variant, const Target& target, const Config& config,
                         const FileSet& files);

Gpu gpu_of(const DeviceInfo& device);

// A Trial of the candidate with a new id and no result. The database dates it, after all that it has of the
// layer.
Trial blank_trial(const TuningKey& key, const Candidate& candidate);

// A new Trial of the same candidate as `of`, with this result.
Trial trial_with(const Trial& of, const Outcome& outcome, const std::string& timer);

std::string label_of(const Trial& trial);

}  // namespace convtune
