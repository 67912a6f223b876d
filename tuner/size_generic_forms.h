#pragma once

#include <map>
#include <string>
#include <vector>

#include "tuner/candidate.h"
#include "tuner/selection.h"

namespace convtune {

// Finds the size-generic candidates that come closest to a layer's best fixed ones.
class SizeGenericForms {
 public:
  SizeGenericForms(const Selection& selection, const Target& target, const FileSet& files)
      : selection_(selection), target_{target.problem, target.device, Sizing::generic}, files_(files) {}

  // For each variant, the fastest first, the form of its best config or of the nearest config that has one.
  std::vector<Candidate> of_leaders(const std::vector<Trial>& trials, std::size_t most);

 private:
  const Offer& offer_of(const std::string& variant);

  const Selection& selection_;
  Target target_;
  const FileSet& files_;
  std::map<std::string, Offer> offers_;
};

}  // namespace convtune
