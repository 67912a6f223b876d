#pragma once

#include <string>

namespace convtune {

// A named span of this thread on a profiler's timeline. It costs next to nothing without a profiler.
class NvtxRange {
 public:
  explicit NvtxRange(const std::string& name);
  ~NvtxRange();
  NvtxRange(const NvtxRange&) = delete;
  NvtxRange& operator=(const NvtxRange&) = delete;
};

}  // namespace convtune
