#pragma once

#include <gtest/gtest.h>

#include <string_view>

#include "base/error.h"

namespace convtune::test {

// Whether `work` throws an InputError whose message holds `part`.
template <class Work>
testing::AssertionResult refuses(Work work, std::string_view part) {
  try {
    work();
  } catch (const InputError& error) {
    if (std::string_view(error.what()).find(part) != std::string_view::npos)
      return testing::AssertionSuccess();
    return testing::AssertionFailure() << "the message lacks \"" << part << "\": " << error.what();
  }
  return testing::AssertionFailure() << "the input was accepted; expected \"" << part << '"';
}

}  // namespace convtune::test
