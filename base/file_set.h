#pragma once

#include <map>
#include <string>

namespace convtune {

// Text files held in memory, by path.
using FileSet = std::map<std::string, std::string, std::less<>>;

}  // namespace convtune
