#pragma once

#include <string>

#include "base/file_set.h"

namespace convtune {

// Everything that a compilation reads.
struct CompileJob {
  std::string path;
  FileSet files;             // the kernel file, all that it includes, and the generated "constants.h"
  std::string architecture;  // as DeviceInfo::architecture()
  bool line_info = false;    // source lines in a cubin, for a profiler. Such jobs bypass the cache
};

struct Compilation {
  std::string binary;  // a cubin, or a shared object for the host device
  std::string log;
};

}  // namespace convtune
