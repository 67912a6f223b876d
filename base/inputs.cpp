#include "base/inputs.h"

#include <algorithm>
#include <mutex>
#include <set>

namespace convtune {
namespace fs = std::filesystem;
namespace {

std::mutex mutex;
std::set<fs::path> inputs;

}  // namespace

void note_input(const fs::path& path) {
  const std::lock_guard lock(mutex);
  inputs.insert(path);
}

bool is_input(const fs::path& path) {
  const std::lock_guard lock(mutex);
  std::error_code missing;
  return std::ranges::any_of(inputs,
                             [&](const fs::path& input) { return fs::equivalent(path, input, missing); });
}

}  // namespace convtune
