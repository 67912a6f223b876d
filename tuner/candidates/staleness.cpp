#include "tuner/candidates/staleness.h"

#include <algorithm>

#include "base/error.h"
#include "device/cuda/cuda_device.h"
#include "device/cuda/driver.h"
#include "ops/spec.h"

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

std::optional<Candidate> present_form(const Trial& trial, const Catalog& catalog, const DeviceInfo& device) {
  const Variant* variant = catalog.find(trial.variant);
  if (variant == nullptr) return std::nullopt;
  const Target target{parse_spec(trial.key.spec), device,
                      trial.size_generic ? Sizing::generic : Sizing::fixed};
  if (!variant->supports(target)) return std::nullopt;
  return make_candidate(*variant, target, trial.config, catalog.files());
}

std::optional<bool> is_stale_on(const Trial& trial, const Catalog& catalog, const DeviceInfo& device) {
  if (catalog.lacks_file_of(trial.variant)) return std::nullopt;
  try {
    const std::optional<Candidate> present = present_form(trial, catalog, device);
    return !present || present->hash != trial.hash;
  } catch (const InputError&) {
    return std::nullopt;
  }
}

std::optional<bool> is_stale(const Trial& trial, const Catalog& catalog) {
  // A Plan depends on the card's memory sizes, which only the card itself can give.
  static const std::vector<DeviceInfo> devices = present_devices();
  const auto device = std::ranges::find(devices, trial.key.gpu, gpu_of);
  return device == devices.end() ? std::nullopt : is_stale_on(trial, catalog, *device);
}

bool is_earlier_version(const Trial& trial, const Catalog& catalog, const DeviceInfo& device) {
  return is_user_variant(trial.variant) && is_stale_on(trial, catalog, device).value_or(false);
}

}  // namespace convtune
