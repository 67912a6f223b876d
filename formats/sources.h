#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "ops/workload.h"

namespace convtune {

// The flags that shape what is read, as the user typed them.
struct SourceOptions {
  std::vector<std::string> shapes;  // NAME=1x3x224x224
  std::vector<std::string> dims;    // NAME=50,400
  std::vector<std::int64_t> batches;
  std::vector<std::string> dtypes;
  std::vector<std::string> layouts;
  std::string op;
  bool training = false;
  bool chains = false;  // take the place of an ONNX model's layers

  std::optional<Op> chosen_op() const;  // throws InputError
};

// Of the workloads that the program carries: workloads/*.csv.
std::vector<std::string> suite_names();

// A workload for each source: a file in any supported format, a built-in suite's name or a spec. Warnings go
// to standard error. Throws InputError.
std::vector<Workload> read_sources(const std::vector<std::string>& sources,
                                   const SourceOptions& options = {});

// A spec given as a source is a workload of its own, named by that spec. Results show it without a name.
bool is_bare_spec(const Workload& workload);

}  // namespace convtune
