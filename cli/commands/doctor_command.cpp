#include <fmt/core.h>

#include <functional>

#include "base/error.h"
#include "base/text.h"
#include "base/version.h"
#include "bench/cupti.h"
#include "bench/gpu_monitor.h"
#include "cli/commands/commands.h"
#include "device/compiler.h"
#include "device/cuda/cuda_device.h"
#include "device/cuda/driver.h"
#include "device/kernel_cache.h"
#include "formats/onnx/reader.h"
#include "plan/execution/executable.h"
#include "reports/fields.h"

namespace convtune::cli {
namespace {

struct Check {
  std::string name;
  bool needed;                           // by `tune` on the chosen device
  std::function<std::string()> inspect;  // throws Error, with the remedy, if the thing is missing
};

std::string describe_gpus() {
  std::vector<std::string> gpus;
  for (int i = 0; i < cuda_device_count(); ++i) {
    const DeviceInfo gpu = cuda_device_info(i);
    gpus.push_back(fmt::format("cuda:{} {} (sm_{}, {} SMs, {} GiB)", i, gpu.name, gpu.compute_capability,
                               gpu.sm_count, gpu.memory_bytes >> 30));
  }
  return join(gpus, "; ");
}

std::string describe_nvml() {
  if (!nvml_library().available()) throw InputError(nvml_library().problem());
  return "present";
}

std::string describe_cache() {
  if (kernel_cache_folder().empty())
    throw InputError("HOME is not set, so kernels are compiled every time. Set CONVTUNE_CACHE_DIR.");
  return kernel_cache_folder();
}

}  // namespace

int doctor_command(const Options& options) {
  const bool on_gpu = options.device != "host";
  const std::vector<Check> checks{
      {"convtune", true, [] { return std::string(version()); }},
      {"GPU", on_gpu, describe_gpus},
      {"driver", on_gpu, [] { return "for CUDA " + cuda_driver_version(); }},
      {"NVRTC", on_gpu, [] { return compiler_version("sm_80"); }},
      {"CUPTI", on_gpu, [] { return fmt::format("API {}", cupti_version()); }},
      {"cuDNN", on_gpu, [] { return library_version("cudnn"); }},
      {"cuBLASLt", on_gpu, [] { return library_version("cublaslt"); }},
      {"NVML", false, describe_nvml},
      {"host compiler", !on_gpu, [] { return compiler_version("host"); }},
      {"ONNX importer", false, describe_onnx_package},
      {"kernel cache", false, describe_cache},
  };

  Listing listing({"item", "status", "detail"});
  bool ready = true;
  for (const Check& check : checks) {
    try {
      const std::string detail = check.inspect();
      listing.add_row({check.name, std::string("ok"), detail});
    } catch (const Error& error) {
      listing.add_row(
          {check.name, std::string(check.needed ? "missing" : "absent"), std::string(error.what())});
      ready = ready && !check.needed;
    }
  }
  listing.print(options.format);
  return ready ? 0 : 1;
}

}  // namespace convtune::cli
