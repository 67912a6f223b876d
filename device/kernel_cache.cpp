#include "device/kernel_cache.h"

#include <fmt/core.h>

#include <cstdlib>
#include <mutex>

#include "base/error.h"
#include "base/files.h"
#include "base/hash.h"
#include "base/print_stderr.h"

namespace convtune {
namespace {

// An entry is the hash of its binary, then the binary.
constexpr std::size_t checksum_bytes = 32;

std::filesystem::path entry_path(const std::string& hash) {
  const auto folder = kernel_cache_folder();
  if (folder.empty()) throw InputError("HOME is not set.");
  return folder / hash.substr(0, 2) / hash;
}

}  // namespace

std::filesystem::path kernel_cache_folder() {
  const auto variable = [](const char* name) {
    const char* value = std::getenv(name);
    return std::filesystem::path(value != nullptr ? value : "");
  };
  if (auto chosen = variable("CONVTUNE_CACHE_DIR"); !chosen.empty()) return chosen;
  if (const auto caches = variable("XDG_CACHE_HOME"); !caches.empty()) return caches / "convtune";
  if (const auto home = variable("HOME"); !home.empty()) return home / ".cache/convtune";
  return {};
}

std::optional<std::string> find_cached_kernel(const std::string& hash) {
  try {
    const std::string entry = read_file(entry_path(hash));
    if (entry.size() < checksum_bytes) return std::nullopt;
    std::string binary = entry.substr(checksum_bytes);
    if (!entry.starts_with(content_hash(binary))) return std::nullopt;
    return binary;
  } catch (const InputError&) {
    return std::nullopt;
  }
}

std::string cached_kernel(const std::string& hash, const std::function<std::string()>& compile) {
  if (auto found = find_cached_kernel(hash)) return std::move(*found);
  std::string binary = compile();
  try {
    const auto path = entry_path(hash);
    std::error_code reported_by_the_write;
    std::filesystem::create_directories(path.parent_path(), reported_by_the_write);
    write_file(path, content_hash(binary).append(binary));
  } catch (const InputError& error) {
    static std::once_flag warned;
    std::call_once(warned, [&] {
      print_stderr(
          "warning: compiled kernels are not cached: {} CONVTUNE_CACHE_DIR chooses another folder.\n",
          error.what());
    });
  }
  return binary;
}

}  // namespace convtune
