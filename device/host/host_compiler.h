#pragma once

#include <string>
#include <vector>

#include "device/common/compile_job.h"

namespace convtune {

// The compiler is $CONVTUNE_HOST_CXX, or `c++`.
std::string host_compiler_version();
std::vector<std::string> host_compiler_options();
Compilation compile_for_host(const CompileJob& job);

}  // namespace convtune
