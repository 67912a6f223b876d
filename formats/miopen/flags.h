// What the flags of MIOpenDriver's convolutions mean.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "formats/common/imported.h"

namespace convtune::miopen {

struct Argument {
  std::string_view flag, value;
};

// "batchsize" for -n and --batchsize; empty for a word that is no flag of the driver's.
std::string_view flag_name(std::string_view word);

// Whether the driver knows the word: as a flag, an operation, a mode or a layout.
bool is_keyword(std::string_view word);

// The type that an operation such as "convfp16" computes in, if it can be tuned.
std::optional<DType> type_of(std::string_view operation);

// The layers of one command. Throws InputError. What it leaves out is counted only if it does not.
std::vector<Problem> layers_of(const std::vector<Argument>& arguments, DType dtype, Imported& imported);

}  // namespace convtune::miopen
