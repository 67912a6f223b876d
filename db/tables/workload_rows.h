#pragma once

#include <string>
#include <vector>

#include "db/results/records.h"
#include "db/sqlite/connection.h"
#include "ops/workload.h"

// Workloads to and from rows, and the names that keep those of one title apart. The caller holds the
// transaction. Private to db/.
namespace convtune {

std::vector<Workload> read_workloads(const sql::Connection& sql);

AddedWorkload add_workload(const sql::Connection& sql, const Workload& workload, const std::string& origin,
                           int64_t now_us);

// Without its origin, and so that it yields to the whole if the export is ever merged back.
void export_workload(const sql::Connection& target, const Workload& workload);

void merge_workloads(const sql::Connection& source, const sql::Connection& target);

}  // namespace convtune
