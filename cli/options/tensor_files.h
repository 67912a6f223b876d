// The .npy files that hold a layer's operands.
#pragma once

#include <map>
#include <string>

#include "cli/options/options.h"
#include "ops/problem.h"

namespace convtune::cli {

// The bytes of each tensor that a layer reads, without the gaps of a view, by name.
using TensorBytes = std::map<std::string, std::string>;

// The one that names the tensor's file.
std::string flag_of(std::string tensor);

// With the files of --tensor among its `tensor_files`. Throws InputError.
Options with_named_tensors(Options options, const Problem& p);

TensorBytes read_tensors(const Options& options, const Problem& p, WeightLayout weight_layout);

// Spreads a file's elements over the view, with NaN in its gaps.
std::string placed(const Tensor& tensor, std::string dense, const std::string& path);

}  // namespace convtune::cli
