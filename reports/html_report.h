#pragma once

#include <string>
#include <vector>

#include "reports/results.h"

namespace convtune {

// One page that needs no other file and no network. The database supplies each layer's candidates.
// A layer whose trial has no time is shown as having no winner.
std::string html_report(const Database& database, const std::vector<LayerResult>& layers);

}  // namespace convtune
