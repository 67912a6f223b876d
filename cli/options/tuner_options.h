#pragma once

#include <memory>
#include <vector>

#include "cli/options/options.h"
#include "ops/workload.h"
#include "tuner/candidates/selection.h"
#include "tuner/worker/tuning_device.h"

// From flags to the tuner's own types, for the commands that run candidates.
namespace convtune::cli {

Selection selection_of(const Options& options);

// For the commands that run stored Plans, where --variant may name a user's variant without its file.
Catalog checked_catalog_of(const Options& options);

// Opens the one device that --device names, and prints its warnings.
std::unique_ptr<TuningDevice> open_tuning_device(const Options& options, const Catalog& catalog, bool timing);

// Among the built-in variants, a user's kernel that takes no layer would go unnoticed.
void warn_of_unused_kernels(const Selection& selection, const std::vector<Layer>& layers,
                            const DeviceInfo& device);

std::vector<Layer> layers_of(const std::vector<Workload>& workloads);

}  // namespace convtune::cli
