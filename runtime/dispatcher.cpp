#include "convtune/dispatcher.h"

#include <fmt/format.h>

#include <algorithm>
#include <mutex>
#include <shared_mutex>
#include <unordered_map>

#include "base/files.h"
#include "ops/spec.h"
#include "runtime/chooser.h"

namespace convtune {
namespace {

// Handles by the caller's own spelling of their spec, so that finding one needs no parsing.
class HandleTable {
 public:
  std::optional<Handle> find(std::string_view spec, const ResolveOptions& options) const {
    const std::shared_lock lock(mutex_);
    for (auto [at, end] = entries_.equal_range(spec); at != end; ++at) {
      if (at->second.alignment == options.alignment && at->second.name == options.name)
        return at->second.handle;
    }
    return std::nullopt;
  }

  void add(std::string_view spec, const ResolveOptions& options, const Handle& handle) {
    const std::unique_lock lock(mutex_);
    entries_.emplace(spec, Entry{std::string(options.name), options.alignment, handle});
  }

 private:
  struct Entry {
    std::string name;
    std::size_t alignment;
    Handle handle;
  };
  struct TextHash : std::hash<std::string_view> {
    using is_transparent = void;
  };

  mutable std::shared_mutex mutex_;
  std::unordered_multimap<std::string, Entry, TextHash, std::equal_to<>> entries_;
};

// No value of a spec holds a comma or a quote, so no cell needs quoting.
std::string workload_csv(const std::vector<Miss>& misses) {
  std::string text = fmt::format("op,{}\n", fmt::join(spec_keys(), ","));
  for (const Miss& miss : misses) {
    const Problem problem = parse_spec(miss.spec);
    const SpecFields fields = spec_fields(problem);
    text += name_of(written_op(problem));
    for (const std::string_view key : spec_keys()) {
      const auto field = std::find_if(fields.begin(), fields.end(), [&](auto& f) { return f.first == key; });
      text.append(",").append(field == fields.end() ? "" : field->second);
    }
    text += "\n";
  }
  return text;
}

}  // namespace

struct Dispatcher::State {
  Chooser chooser;
  std::mutex
      mutex;  // guards the chooser. Known layers never wait for it, while another thread loads a kernel
  HandleTable known;
};

Dispatcher::Dispatcher(const std::filesystem::path& database, const DispatcherOptions& options)
    : state_(new State{{database, options}}) {}
Dispatcher::Dispatcher(Dispatcher&&) noexcept = default;
Dispatcher& Dispatcher::operator=(Dispatcher&&) noexcept = default;
Dispatcher::~Dispatcher() = default;

Handle Dispatcher::resolve(std::string_view spec, const ResolveOptions& options) const {
  if (auto handle = state_->known.find(spec, options)) return std::move(*handle);
  const std::lock_guard lock(state_->mutex);
  if (auto handle = state_->known.find(spec, options)) return std::move(*handle);
  Handle handle = state_->chooser.choose(spec, options);
  state_->known.add(spec, options, handle);
  return handle;
}

std::vector<Miss> Dispatcher::misses() const {
  const std::lock_guard lock(state_->mutex);
  std::vector<Miss> misses;
  for (const auto& [spec, reason] : state_->chooser.misses()) misses.push_back({spec, reason});
  return misses;
}

void Dispatcher::write_misses(const std::filesystem::path& path) const {
  if (is_sqlite_file(path)) {
    throw InputError(
        fmt::format("will not overwrite the database {}. Name another file for the misses.", path.string()));
  }
  write_file(path, workload_csv(misses()));
}

}  // namespace convtune
