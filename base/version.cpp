#include "base/version.h"

namespace convtune {

std::string_view version() { return CONVTUNE_VERSION; }

}  // namespace convtune
