#pragma once

#include "db/tables/trial_rows.h"

// The winners that the views show, which are derived from trials and pins. Private to db/.
namespace convtune {

void store_winner(const sql::Connection& connection, KeyId id);

// Whether they respect every retirement that this release knows.
bool has_current_winners(const sql::Connection& connection);
void store_all_winners(const sql::Connection& connection);

}  // namespace convtune
