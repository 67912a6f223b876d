#pragma once

#include "cli/options/options.h"

// Each command returns its exit status: 0, or 1 if it ran and found a failure. Bad input throws InputError.
namespace convtune::cli {

int tune_command(const Options& options);
int tune_on_demand_command(const Options& options);
int bench_command(const Options& options);
int run_command(const Options& options);
int profile_command(const Options& options);
int verify_command(const Options& options);
int variants_command(const Options& options);
int compile_command(const Options& options);
int import_command(const Options& options);
int doctor_command(const Options& options);
int query_command(const Options& options);
int report_command(const Options& options);
int compare_command(const Options& options);
int db_merge_command(const Options& options);
int db_check_command(const Options& options);
int db_prune_command(const Options& options);
int db_export_command(const Options& options);
int db_pin_command(const Options& options);
int db_unpin_command(const Options& options);

}  // namespace convtune::cli
