#pragma once

#include <string>
#include <string_view>

#include "base/error.h"

namespace convtune {

// The start of a user's text in quotes, safe to print on one line.
std::string excerpt(std::string_view text);

// Runs `work`, and puts `place` (a file, a line) in front of the message of any InputError.
template <class Work>
auto at_place(std::string_view place, Work work) {
  try {
    return work();
  } catch (const InputError& error) {
    throw InputError(std::string(place) + ": " + error.what());
  }
}

}  // namespace convtune
