#include "device/nvtx.h"

#include <nvtx3/nvToolsExt.h>

namespace convtune {

NvtxRange::NvtxRange(const std::string& name) { nvtxRangePushA(name.c_str()); }

NvtxRange::~NvtxRange() { nvtxRangePop(); }

}  // namespace convtune
