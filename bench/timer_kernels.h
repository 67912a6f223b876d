#pragma once

#include <memory>

#include "device/common/device.h"
#include "device/compiler.h"

namespace convtune {

const FileSet& bench_kernel_files();

inline CompileJob timer_kernels_job(const std::string& target) {
  return make_job({.path = "bench/timer.cu"}, bench_kernel_files(), target);
}

inline std::unique_ptr<Module> load_timer_kernels(Device& device) {
  return device.load(compile(timer_kernels_job(device.info().target())));
}

}  // namespace convtune
