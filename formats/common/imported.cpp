#include "formats/common/imported.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.h"
#include "formats/common/limits.h"
#include "formats/common/messages.h"
#include "formats/common/unicode.h"
#include "ops/spec.h"

namespace convtune {
namespace {

constexpr std::size_t most_warnings = 100;

void check_count(int64_t count) {
  if (count < 1 || count > import_limits::count) {
    throw InputError(fmt::format("count={} is out of range. Use 1 to {}.", count, import_limits::count));
  }
}

}  // namespace

void check_layer_count(std::size_t layers) {
  if (layers <= import_limits::layers) return;
  throw InputError(fmt::format("there are more than {} layers, which is the limit. Split the workload.",
                               import_limits::layers));
}

void Imported::add(Layer layer) {
  check_count(layer.count);
  check_layer_count(layers_.size() + 1);
  if (layer.name.size() > import_limits::name_bytes) {
    throw InputError(fmt::format("the name {} has {} bytes. Shorten it to {}.", excerpt(layer.name),
                                 layer.name.size(), import_limits::name_bytes));
  }
  layer.name = to_name(layer.name);
  if (layer.name.empty()) layer.name = fmt::format("{}{}", name_of(layer.problem.op), layers_.size() + 1);
  layers_.push_back(std::move(layer));
}

void Imported::merge(Layer layer) {
  std::string spec = to_spec(layer.problem);
  if (const auto found = index_by_spec_.find(spec); found != index_by_spec_.end()) {
    check_count(layer.count);
    check_count(layers_[found->second].count += layer.count);
    return;
  }
  add(std::move(layer));
  index_by_spec_.emplace(std::move(spec), layers_.size() - 1);
}

void Imported::warn(std::string message) {
  if (std::ranges::count(warnings_, message) > 0) return;
  if (warnings_.size() < most_warnings) {
    warnings_.push_back(std::move(message));
  } else {
    ++unshown_warnings_;
  }
}

void Imported::skip_malformed(std::string_view place, std::string_view cause) {
  warn(fmt::format("{}: {}", place, cause));
  skip("malformed line");
}

std::vector<std::string> Imported::notes() const {
  std::vector<std::string> notes(warnings_.size());
  std::transform(warnings_.begin(), warnings_.end(), notes.begin(), printable);
  if (unshown_warnings_ > 0) notes.push_back(fmt::format("and {} more warnings", unshown_warnings_));

  std::vector<std::pair<std::string, int64_t>> reasons(skipped_.begin(), skipped_.end());
  std::ranges::stable_sort(reasons, [](auto& a, auto& b) { return a.second > b.second; });
  std::vector<std::string> counts;
  counts.reserve(reasons.size());
  for (const auto& [what, count] : reasons) counts.push_back(fmt::format("{} x {}", count, printable(what)));
  if (!counts.empty()) notes.push_back("not tuned: " + join(counts, ", "));
  return notes;
}

}  // namespace convtune
