// Where a MIOpenDriver command starts and ends within a line of a log, a script or a message.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "formats/miopen/flags.h"

namespace convtune::miopen {

struct Command {
  std::string_view operation;  // "convfp16", "pool"
  std::vector<Argument> arguments;
  std::string_view rest;  // what follows the last argument
};

// Cuts the line before each path that names the program, so that no part holds two commands.
std::vector<std::string_view> split_commands(std::string_view line);

std::optional<Command> find_command(std::string_view part);

// Throws InputError if the rest of the line may hold more of the command.
void check_is_whole(const Command& command);

// How many of the driver's flags stand in the text with a value.
int count_flags(std::string_view text);

}  // namespace convtune::miopen
