#pragma once

#include <map>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "ops/workload.h"

namespace convtune {

// Throws InputError past import_limits::layers.
void check_layer_count(std::size_t layers);

// What a reader found in one file: its layers, and an account of everything else.
class Imported {
 public:
  // Both throw InputError past the limits. A layer without a name is numbered.
  void add(Layer layer);
  // Adds the count to an equal layer that was merged in before, if there is one.
  void merge(Layer layer);

  // `what` completes "not tuned: 3 x ...".
  void skip(const std::string& what, int64_t count = 1) { skipped_[what] += count; }
  void warn(std::string message);  // a repeat is dropped
  // A line of a log that cannot be read, while the rest can.
  void skip_malformed(std::string_view place, std::string_view cause);

  const std::vector<Layer>& layers() const { return layers_; }
  const std::map<std::string, int64_t>& skipped() const { return skipped_; }
  // The warnings, and then one line that counts what was skipped.
  std::vector<std::string> notes() const;

 private:
  std::vector<Layer> layers_;
  std::unordered_map<std::string, std::size_t> index_by_spec_;
  std::map<std::string, int64_t> skipped_;
  std::vector<std::string> warnings_;
  int64_t unshown_warnings_ = 0;
};

}  // namespace convtune
