#pragma once

#include <cstddef>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "convtune/handle.h"

namespace convtune {

// The text of the kernels that come with convtune, by path, for DispatcherOptions::host_kernel_files.
const std::map<std::string, std::string, std::less<>>& builtin_kernel_files();

inline namespace v2 {

// Every option has an initialiser, so that leaving it out draws no warning from -Wextra.
struct DispatcherOptions {
  // "cuda" is the calling thread's current context, or the first GPU if it has none. Also "cuda:N" and
  // "host".
  std::string device = "cuda";
  std::string cache = "cold";  // which times rank the kernels: those of `tune --cache cold`, or `hot`
  bool strict = false;         // a miss is an error

  // Limits on what may run.
  std::string variant{};  // a glob, such as "reduce.*"; empty for all
  std::optional<std::size_t> max_workspace_bytes{};
  bool deterministic = false;
  bool strict_nan = false;  // no last resort, since nothing checks that it keeps an Inf or NaN in place

  bool nvtx = false;  // a range around each run, named after the layer and its kernel
  // The host device compiles its kernels from these. They must outlive the Dispatcher. A GPU needs none.
  const std::map<std::string, std::string, std::less<>>* host_kernel_files = nullptr;
  // Your own kernel files, as `--kernel` named them. Only the host device reads them.
  std::vector<std::filesystem::path> host_user_kernels{};

  // From sm_90 on, a kernel's launch and set-up overlap the end of the one before it. Results are the same.
  bool overlap = true;
  // The weights change before each run, so kernels rank by their time with the packing.
  bool training = false;
};

struct ResolveOptions {
  std::string_view name{};  // for messages and NVTX ranges; the spec if empty
  // Every address given to Handle::run() will be a multiple of this. Kernels that need more are passed over.
  std::size_t alignment = 16;
};

// A layer that was asked for, and did not get its own winner.
struct Miss {
  std::string spec;
  std::string reason;
};

// The kernels of one tuning database on one device. Safe from any number of threads.
class Dispatcher {
 public:
  // Opens the database read-only. Throws InputError if it, the device or an option is not usable.
  explicit Dispatcher(const std::filesystem::path& database, const DispatcherOptions& options = {});
  Dispatcher(Dispatcher&&) noexcept;
  Dispatcher& operator=(Dispatcher&&) noexcept;
  ~Dispatcher();

  // The first call for a layer reads the database and loads the kernel; later ones are a table look-up.
  // Throws InputError, with the remedy, if the spec is bad or nothing can run it.
  Handle resolve(std::string_view spec, const ResolveOptions& options = {}) const;

  // One for each layer, whether or not another kernel stood in.
  std::vector<Miss> misses() const;
  // Writes them as a workload file for `convtune tune`.
  void write_misses(const std::filesystem::path& path) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace v2
}  // namespace convtune
