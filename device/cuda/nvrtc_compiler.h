#pragma once

#include <string>
#include <vector>

#include "device/common/compile_job.h"
#include "device/common/shared_library.h"

namespace convtune {

const SharedLibrary& nvrtc_library();
std::string nvrtc_version();
std::vector<std::string> nvrtc_options(const std::string& architecture);
Compilation compile_with_nvrtc(const CompileJob& job);

}  // namespace convtune
