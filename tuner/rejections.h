#pragma once

#include <mutex>
#include <optional>
#include <set>
#include <string>

#include "db/results/records.h"
#include "variants/user/catalog.h"

namespace convtune {

// Tells the user of failed trials, each with a command that repeats it. Safe from several threads.
class Rejections {
 public:
  explicit Rejections(Catalog catalog) : catalog_(std::move(catalog)) {}

  // Nothing for a build failure that was already told: one mistake in a source fails every config on every
  // layer. `device` is as --device takes it.
  std::optional<std::string> describe(const Trial& trial, const std::string& device);

 private:
  std::string command_for(const Trial& trial, const std::string& device) const;

  Catalog catalog_;
  std::mutex mutex_;
  std::set<std::string> told_;
};

}  // namespace convtune
