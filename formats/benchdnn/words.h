// The options and shapes within a batch file, a script, benchdnn's own output or a message.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "base/integers.h"

namespace convtune::benchdnn {

struct Word {
  enum Kind { program, option, shape, commented_command, other };

  Kind kind;
  std::string text;  // without the shell's quotes and the markup around it
  int64_t line;
};

// Calls `visit` with the words of each line that has any. Lines that share a word count as one.
void for_each_line_of_words(std::string_view text,
                            const std::function<void(const std::vector<Word>&)>& visit);

}  // namespace convtune::benchdnn
