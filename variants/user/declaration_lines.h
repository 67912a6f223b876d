#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"

namespace convtune::user {

struct DeclarationLine {
  int number = 0;  // in the file, from 1
  std::string text;
};

struct DeclarationLines {
  int start = 0;  // the number of the line that opens the comment
  std::vector<DeclarationLine> lines;
};

// The lines of the one `/* convtune ... */` comment: continued ones joined, remarks and empty ones left out.
// Throws InputError.
DeclarationLines declaration_lines(std::string_view source, const std::string& path);

// "PATH:LINE: message", the form that editors jump to.
InputError error_at(const std::string& path, int line, std::string_view message);

}  // namespace convtune::user
