#pragma once

#include <future>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <tuple>

#include "ops/spec.h"
#include "variants/variant.h"

namespace convtune {

// The lists of a few layers on one device, for those who ask for them more than once. One can take 0.1 s to
// make. Safe from any number of threads.
class KeptLists {
 public:
  ConfigList of(const Variant& variant, const Target& target) {
    const Key key{to_spec(target.problem), &variant,        target.sizing,
                  target.rows.in,          target.rows.out, target.rows.any_rest};
    std::unique_lock lock(mutex_);
    auto& kept = lists_[key];
    if (!kept.valid())
      kept = std::async(std::launch::deferred, [&] { return variant.configs(target, nullptr); });
    const std::shared_future<ConfigList> list = kept;
    lock.unlock();
    return list.get();
  }

  void keep_only(const std::set<std::string>& specs) {
    const std::lock_guard lock(mutex_);
    std::erase_if(lists_, [&](const auto& entry) { return !specs.contains(std::get<0>(entry.first)); });
  }

 private:
  using Key = std::tuple<std::string, const Variant*, Sizing, int64_t, int64_t, bool>;

  std::mutex mutex_;
  std::map<Key, std::shared_future<ConfigList>> lists_;
};

}  // namespace convtune
