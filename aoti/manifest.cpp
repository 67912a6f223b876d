#include "aoti/manifest.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "base/files.h"

namespace convtune::aoti {
namespace {

using nlohmann::json;

template <class T>
std::optional<T> optional_of(const json& value) {
  return value.is_null() ? std::nullopt : std::optional(value.get<T>());
}

LayerRecord record_of(const json& layer) {
  std::vector<layers::Constants::NamedStep> steps;
  for (const json& step : layer.at("steps"))
    steps.emplace_back(step.at(0), optional_of<std::string>(step.at(1)), step.at(2), step.at(3));
  return {layer.at("name"),
          layer.at("spec"),
          layer.at("norm_spec"),
          {optional_of<std::string>(layer.at("weight_dtype")), layer.at("weights_channels_last"), steps},
          layers::item_steps(layer.at("modulation")),
          {layer.at("first_channel"), layer.at("channels"), layer.at("earlier_frames")},
          optional_of<std::size_t>(layer.at("maker"))};
}

std::string sized(const std::string& spec, std::span<const int64_t> size) {
  return fmt::format("{} n={} in={}", spec, size[0], fmt::join(size.subspan(2), "x"));
}

}  // namespace

std::string LayerRecord::spec_at(std::span<const int64_t> size) const {
  if (range.earlier_frames == 0) return sized(spec, size);
  // Only a norm writes behind frames, so its output is as large as its input.
  std::vector<int64_t> whole(size.begin(), size.end());
  whole[2] += range.earlier_frames;
  std::vector<int64_t> strides = layers::dense(whole, true).strides;
  strides.erase(strides.begin() + 1);
  return fmt::format("{} out_strides={}x1", sized(spec, size), fmt::join(strides, "x"));
}

std::string LayerRecord::norm_spec_at(std::span<const int64_t> size) const { return sized(norm_spec, size); }

Manifest::Manifest(const std::filesystem::path& file) {
  const json data = json::parse(read_file(file));
  data.at("cache").get_to(options.cache);
  data.at("deterministic").get_to(options.deterministic);
  data.at("overlap").get_to(options.overlap);
  for (const json& kernel : data.at("host_kernels")) options.host_user_kernels.emplace_back(kernel);
  options.host_kernel_files = &builtin_kernel_files();
  for (const json& group : data.at("groups"))
    std::ranges::transform(group, std::back_inserter(groups.emplace_back()), record_of);
}

}  // namespace convtune::aoti
