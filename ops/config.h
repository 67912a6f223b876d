#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <variant>

namespace convtune {

// The values of a variant's tunable parameters.
using ConfigValue = std::variant<std::int64_t, std::string>;
using Config = std::map<std::string, ConfigValue, std::less<>>;

std::string to_text(const ConfigValue& value);
std::string to_text(const Config& config);  // "rows=4,threads=128"
std::string to_json(const Config& config);  // {"rows":4,"threads":128}

// Both throw InputError.
Config parse_config(std::string_view text);
Config config_from_json(std::string_view json);

// Whether `config` has every key of `wanted`, with the same value.
bool matches(const Config& config, const Config& wanted);

}  // namespace convtune
