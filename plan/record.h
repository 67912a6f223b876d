// Reading the JSON of a stored Plan, and of a LibraryStep's record.
#pragma once

#include <nlohmann/json.hpp>
#include <string>

#include "base/error.h"
#include "base/names.h"

namespace convtune {

template <class Enum>
Enum named(const nlohmann::json& name) {
  const auto value = from_name<Enum>(name.get<std::string>());
  if (!value)
    throw BuildError("the Plan names " + name.dump() + ", which is not one of " + all_names<Enum>());
  return *value;
}

// `read(json)`, with any failure turned into a BuildError.
template <class Read>
auto read_record(const std::string& text, Read read) {
  try {
    return read(nlohmann::json::parse(text));
  } catch (const std::exception& error) {
    throw BuildError(std::string("the record of a library call is damaged: ") + error.what());
  }
}

}  // namespace convtune
