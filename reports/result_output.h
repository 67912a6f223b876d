#pragma once

#include <functional>
#include <string>
#include <vector>

#include "reports/fields.h"
#include "reports/results.h"

namespace convtune {

// A table of winners ends with totals; a table of trials shows statuses. Each has one section for each
// workload, device and cache mode.
enum class Rows { winners, trials };

std::string render(const std::vector<LayerResult>& results, Format format, Rows rows);

// More trials than memory may hold.
struct TrialStream {
  std::vector<LayerResult> layers;  // one result of each
  std::function<void(const LayerResult& layer, const VisitResult&)> for_each;
  // Adds what is slow to find. A table goes through the trials twice, but calls this only once for each.
  std::function<void(LayerResult&)> complete = [](LayerResult&) {};
};
void write_trials(const TrialStream& trials, Format format, const TextSink& sink);

}  // namespace convtune
