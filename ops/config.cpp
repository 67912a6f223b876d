#include "ops/config.h"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/text.h"

namespace convtune {

std::string to_text(const ConfigValue& value) {
  const auto* number = std::get_if<std::int64_t>(&value);
  return number != nullptr ? std::to_string(*number) : std::get<std::string>(value);
}

std::string to_text(const Config& config) {
  std::string text;
  for (const auto& [key, value] : config) {
    text.append(text.empty() ? "" : ",").append(key).append("=").append(to_text(value));
  }
  return text;
}

std::string to_json(const Config& config) {
  auto object = nlohmann::json::object();
  for (const auto& [key, value] : config) {
    nlohmann::json& field = object[key];
    std::visit([&](const auto& plain) { field = plain; }, value);
  }
  return object.dump();
}

Config parse_config(std::string_view text) {
  Config config;
  if (trim(text).empty()) return config;
  for (const std::string_view item : split(text, ',')) {
    const auto sides = split(item, '=');
    if (sides.size() != 2 || trim(sides[0]).empty() || trim(sides[1]).empty()) {
      throw InputError(
          fmt::format("'{}' is not of the form KEY=VALUE. A config reads: rows=4,threads=128", item));
    }
    const auto number = parse_integer(trim(sides[1]));
    const ConfigValue value = number ? ConfigValue(*number) : ConfigValue(std::string(trim(sides[1])));
    if (!config.emplace(trim(sides[0]), value).second) {
      throw InputError(fmt::format("the config gives '{}' twice. Keep one.", trim(sides[0])));
    }
  }
  return config;
}

Config config_from_json(std::string_view json) {
  const auto object = nlohmann::json::parse(json, nullptr, false);
  const auto is_plain = [](const auto& value) { return value.is_number_integer() || value.is_string(); };
  if (!object.is_object() || !std::ranges::all_of(object, is_plain)) {
    throw InputError(
        fmt::format("'{}' is not a config: it must be a JSON object of integers and strings.", json));
  }
  Config config;
  for (const auto& item : object.items()) {
    const auto& value = item.value();
    config[item.key()] =
        value.is_string() ? ConfigValue(value.get<std::string>()) : value.get<std::int64_t>();
  }
  return config;
}

bool matches(const Config& config, const Config& wanted) {
  return std::includes(config.begin(), config.end(), wanted.begin(), wanted.end());
}

}  // namespace convtune
