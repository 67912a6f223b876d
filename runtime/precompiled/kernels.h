// The dispatcher's own kernels. They take shapes and types as arguments, so the build can compile them.
#pragma once

#include <array>
#include <map>
#include <string>
#include <string_view>
#include <utility>

#include "base/file_set.h"
#include "device/common/device_info.h"
#include "plan/adapter/adapter.h"

namespace convtune {

constexpr std::string_view pack_batch_kernel_path = "runtime/packing/pack_batch.cu";
inline constexpr std::array precompiled_paths{adapter_kernel_path, pack_batch_kernel_path};

// Those files, with what they include.
const FileSet& runtime_kernel_files();

// By path and major version of the architecture. A cubin runs on all its minor versions.
const std::map<std::pair<std::string_view, int>, std::string_view>& precompiled_cubins();

// Throws BuildError for a GPU that the build did not know. The host device compiles the file now.
std::string runtime_kernel_binary(std::string_view path, const DeviceInfo& device);

}  // namespace convtune
