#pragma once

#include <string_view>

#include "base/error.h"
#include "base/terminal_text.h"

namespace convtune {

// Runs `work`, and puts `place` (a file, a line) in front of the message of any InputError. Both may
// hold a user's text, so they are made safe to print.
template <class Work>
auto at_place(std::string_view place, Work work) {
  try {
    return work();
  } catch (const InputError& error) {
    throw InputError(printable(place) + ": " + printable_lines(error.what()));
  }
}

}  // namespace convtune
