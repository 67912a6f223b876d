#pragma once

#include <vector>

#include "db/database.h"

namespace convtune {

// Of the nearest few layers that differ only in size. The first is the layer's own, if it has one.
std::vector<Trial> winners_of_similar_layers(const Problem& problem, const TuningKey& key,
                                             const Database& database);

}  // namespace convtune
