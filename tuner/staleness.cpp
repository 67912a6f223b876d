#include "tuner/staleness.h"

#include <algorithm>

#include "base/error.h"
#include "device/cuda/cuda_device.h"
#include "device/cuda/driver.h"
#include "ops/spec.h"
#include "tuner/candidate.h"
#include "variants/registry.h"

namespace convtune {
namespace {

std::vector<DeviceInfo> present_devices() {
  std::vector<DeviceInfo> devices{host_device_info()};
  try {
    for (int i = 0; i < cuda_device_count(); ++i) devices.push_back(cuda_device_info(i));
  } catch (const InputError&) {
    // A machine without a GPU still reads databases.
  }
  return devices;
}

}  // namespace

std::optional<bool> is_stale(const Trial& trial) {
  // A Plan depends on the card's memory sizes, which only the card itself can give.
  static const std::vector<DeviceInfo> devices = present_devices();
  const auto device = std::ranges::find(devices, trial.setting.gpu, gpu_of);
  if (device == devices.end()) return std::nullopt;
  const auto variant =
      std::ranges::find(all_variants(), trial.variant, [](const auto& known) { return known->name(); });
  if (variant == all_variants().end()) return true;
  try {
    const Target target{parse_spec(trial.setting.spec), *device,
                        trial.size_generic ? Sizing::generic : Sizing::fixed};
    return !(*variant)->supports(target) ||
           make_candidate(**variant, target, trial.config, builtin_kernel_files()).hash != trial.hash;
  } catch (const InputError&) {
    return std::nullopt;
  }
}

}  // namespace convtune
