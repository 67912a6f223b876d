#pragma once

#include <string>

#include "base/file_set.h"
#include "db/results/records.h"
#include "variants/variant.h"

namespace convtune {

bool calls_library(const Plan& plan);

// A variant with one config, and the Plan that it makes of a layer.
struct Candidate {
  std::string variant;
  Config config;
  Plan plan;
  std::string hash;     // see Trial::hash
  std::string refusal;  // why there is no Plan; empty if there is one

  std::string label() const;
  Trial blank_trial() const;
  bool calls_library() const { return convtune::calls_library(plan); }
};

// In both, the row multiples are those in the config.
Plan plan_of(const Variant& variant, const Target& target, const Config& config);
Candidate make_candidate(const Variant& variant, const Target& target, const Config& config,
                         const FileSet& files);
Gpu gpu_of(const DeviceInfo& device);

std::string label_of(const Trial& trial);

}  // namespace convtune
