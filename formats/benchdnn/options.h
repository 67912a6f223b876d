#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "formats/common/imported.h"

namespace convtune::benchdnn {

// The options that hold for the shapes after them. Each has a list of values, and a shape runs once for each
// combination.
class Options {
 public:
  // Takes "--name=a,b", "--name=" for the default, or "--reset". Returns false for an option that it does not
  // know.
  bool read(std::string_view option);

  // Adds each distinct layer that the shape runs as, and counts the runs that a spec cannot describe.
  // Throws InputError past a limit.
  void add_runs(const Layer& shape, Imported& imported) const;

 private:
  std::map<std::string, std::vector<std::string>> lists_;
};

}  // namespace convtune::benchdnn
