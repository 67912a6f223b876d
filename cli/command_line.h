#pragma once

namespace convtune::cli {

// Parses the arguments, runs the command and returns its exit status.
int run_command_line(int argc, char** argv);

}  // namespace convtune::cli
