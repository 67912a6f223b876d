#pragma once

#include <functional>
#include <optional>
#include <string>

#include "db/database.h"

namespace convtune {

// One row of output: a trial of a layer, beside the layer's yardsticks.
struct LayerResult {
  std::string name;
  int64_t count = 1;
  Trial trial;
  std::optional<double> cudnn_us, cudnn_conv_us, floor_us;
  std::optional<bool> stale;  // nothing if this machine cannot tell
  bool pinned = false;
  std::string workload;
  std::optional<Trial> passed_over;  // a flawed or retired finalist that would otherwise have won
  std::optional<double> apart_us;    // of a chain, with each stage as a layer
};

// The layer's winner; nothing if no finalist meets the restrictions. They do not narrow cuDNN's times.
std::optional<LayerResult> stored_result(const Database& database, const std::string& name, int64_t count,
                                         const TuningKey& key, const Restrictions& restrictions);

// Such as "cudnn is flawed: ..."; empty if nothing was passed over.
std::string why_passed_over(const LayerResult& result);

// Of a chain, such as "1-3, 5-6" or "none": the stages that share a kernel. Empty for a layer.
std::string fused_stages(const Trial& trial);

using VisitResult = std::function<void(LayerResult)>;

// Every trial that the restrictions allow, fastest first. `layer` is the unrestricted stored_result(), or
// failing that any trial of the tuning key.
void for_each_stored_trial(const Database& database, const LayerResult& layer,
                           const Restrictions& restrictions, const VisitResult& visit);

}  // namespace convtune
