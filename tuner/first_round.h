#pragma once

#include <future>
#include <map>
#include <string>
#include <vector>

#include "ops/workload.h"
#include "tuner/candidates/kept_lists.h"
#include "tuner/search/size_generic_forms.h"
#include "tuner/search/tune_options.h"
#include "tuner/worker/tuning_device.h"

// Compiling what a search will try before it has any time.
namespace convtune {

// Starts on at most so many of its picks, and returns them untimed.
std::vector<Trial> start_first_round(ConfigSearch search, const std::vector<SearchSpace>& spaces,
                                     const Target& target, TuningDevice& device, CompilePool::Urgency urgency,
                                     int most);

// If a limit lets the search end with that round, the compilers that it leaves idle take the size-generic
// forms that one or another winner would need.
void start_forms_of_round(const std::vector<Trial>& round, const Effort& effort, SizeGenericForms& forms,
                          TuningDevice& device);

// For a program that meets its layers one by one, and guesses which come next.
class Anticipation {
 public:
  Anticipation(TuneOptions options, TuningDevice& device);
  // To tune with, so that no layer is listed twice.
  const TuneOptions& options() const { return options_; }
  // Returns at once.
  void expect(const std::vector<Layer>& present, std::vector<Layer> guesses);

 private:
  void start(const Problem& problem);

  KeptLists lists_;
  TuneOptions options_;
  TuningDevice& device_;
  std::map<std::string, std::future<void>> started_;  // by spec
};

}  // namespace convtune
