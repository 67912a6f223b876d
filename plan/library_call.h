#pragma once

#include <memory>
#include <string>

#include "device/common/device.h"
#include "plan/kernel_args.h"
#include "plan/plan.h"

namespace convtune {

// A LibraryStep made ready on a device.
class LibraryCall {
 public:
  // What the library said of the step when it was built.
  struct Facts {
    std::string record;  // complete: loading it again gives the same kernels
    int64_t workspace_bytes = 0;
    Numerics numerics;
    bool deterministic = true;
  };

  virtual ~LibraryCall() = default;
  // `args.workspace` is the library's own part. Safe from several threads, and under graph capture.
  virtual void run(const ViewArgs& args, Stream stream) const = 0;

  Facts facts;
};

}  // namespace convtune
