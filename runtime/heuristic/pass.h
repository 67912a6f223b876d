#pragma once

#include <array>
#include <map>
#include <memory>
#include <string_view>

#include "base/file_set.h"
#include "device/compiler.h"
#include "device/device.h"
#include "runtime/heuristic/pass_args.h"

namespace convtune {

// pass.cu with what it includes, for the build and the tests.
const FileSet& pass_kernel_files();
inline CompileJob pass_compile_job(const std::string& target) {
  return make_job({.path = "runtime/heuristic/pass.cu"}, pass_kernel_files(), target);
}

// What the build made of it, by major version of the architecture. A cubin runs on all its minor versions.
const std::map<int, std::string_view>& pass_cubins();

// Sets `count`, `rank` and `axes` from the destination's axes, fastest first. Axes that can be one are
// merged, which saves the kernel a division each.
void set_axes(PassArgs& args, const std::array<PassAxis, pass_axes>& axes);

// pass.cu on a device.
class PassKernels {
 public:
  PassKernels(Device& device, std::string_view binary);

  void launch(const PassArgs& args, Stream stream) const;

 private:
  std::unique_ptr<Module> module_;
  const Kernel& elements_;
  const Kernel& vectors_;
  int64_t most_blocks_;
};

}  // namespace convtune
