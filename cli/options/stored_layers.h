#pragma once

#include <string>
#include <vector>

#include "cli/options/options.h"
#include "db/database.h"
#include "reports/result_output.h"

// Which of a database's layers the options ask for.
namespace convtune::cli {

// The models that have this name or, if none has, whose name contains it. Letter case does not matter.
std::vector<Gpu> gpus_named(const std::vector<Gpu>& gpus, const std::string& name);
// The model that --gpu names, or all of them. Throws InputError.
std::vector<Gpu> chosen_gpus(const Database& database, const Options& options);
std::string names_of(const std::vector<Gpu>& gpus);

// The workloads of the sources. Without sources the stored ones, and then, in a workload without a name,
// the layers that belong to none. The filters apply to both.
std::vector<Workload> chosen_workloads(const Database& database, const Options& options);

struct StoredResults {
  std::vector<LayerResult> results;  // of Rows::trials, the layers to pass to for_each_stored_trial()
  std::vector<LayerResult> missing;  // the layers that have none; only the tuning key of their trial is set
};
StoredResults stored_results(const Database& database, const std::vector<Workload>& workloads,
                             const Options& options, Rows rows);

// Names on standard error each layer of the sources that has no result, and what is retired. Returns the exit
// status.
int name_missing(const Database& database, const StoredResults& stored, const Options& options);
// Without sources: names each stored layer that only restrictions, flaws or retirements leave without a
// winner, and returns whether there is one.
bool name_excluded(const Database& database, const StoredResults& stored, const Options& options);

}  // namespace convtune::cli
