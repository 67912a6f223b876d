#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "device/common/device.h"
#include "device/cuda/driver.h"

namespace convtune {

// The one T of the device's context, made on first use. It is never destroyed: at exit, the library or the
// context that it belongs to may be gone already.
template <class T>
T& per_context(const Device& device) {
  device.bind_thread();
  // A new context can get the address of a destroyed one, but never its id.
  unsigned long long id = 0;
  CUDA_CALL(cuCtxGetId, nullptr, &id);

  static std::mutex mutex;
  static auto& instances = *new std::map<unsigned long long, std::unique_ptr<T>>;
  const std::lock_guard lock(mutex);
  auto& instance = instances[id];
  if (!instance) instance = std::make_unique<T>();
  return *instance;
}

}  // namespace convtune
