// A Plan's stored form. Released databases hold it: a reader of today must accept every earlier version.
#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "plan/plan.h"
#include "plan/record.h"

namespace convtune {
namespace {

using Json = nlohmann::json;
constexpr int format_version = 3;

// In format 1, every kernel takes one KernelArgs.
void give_arguments(Json& steps) {
  for (Json& step : steps) {
    if (step.contains("entry")) step["arguments"] = Json::array({step.at("routing")});
  }
}

}  // namespace

constexpr auto enum_names(Slot) {
  std::array<std::string_view, static_cast<int>(slot_of(StepKey::end))> names{
      "input", "output", "workspace", "packed_weights", "source_weights", "moments", "gradient"};
  std::ranges::copy(enum_names(StepKey{}), names.begin() + static_cast<int>(Slot::operands));
  return names;
}

constexpr auto enum_names(Dim) {
  return std::to_array<std::string_view>({"group", "n", "d", "h", "w", "channel", "tap"});
}

void to_json(Json& json, Dim dim) { json = name_of(dim); }
void from_json(const Json& json, Dim& dim) { dim = named<Dim>(json); }
void to_json(Json& json, Slot slot) { json = name_of(slot); }
void from_json(const Json& json, Slot& slot) { slot = named<Slot>(json); }
void to_json(Json& json, StepKey key) { json = name_of(key); }
void from_json(const Json& json, StepKey& key) { key = named<StepKey>(json); }
void to_json(Json& json, const Expr& expr) { json = expr.text(); }
void from_json(const Json& json, Expr& expr) { expr = Expr::parse(json.get<std::string>()); }

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(BufferRef, slot, offset_bytes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(MapAxis, dim, extent, box, step)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(InputMap, axes, is_swizzled, buffer)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(WeightMap, extents, strides, box)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Routing, input, weights, output, operands)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(StageOperands, of_stages)

void to_json(Json& json, const Argument& argument) {
  std::visit([&](const auto& kind) { json = kind; }, argument);
  // Only where it is needed, since a candidate's hash covers its stored form.
  if (const auto* routing = std::get_if<Routing>(&argument); routing != nullptr && routing->stage != 0)
    json["stage"] = routing->stage;
}

void from_json(const Json& json, Argument& argument) {
  argument = json.is_array()              ? Argument(json.get<Integers>())
             : json.contains("slot")      ? Argument(json.get<BufferRef>())
             : json.contains("axes")      ? Argument(json.get<InputMap>())
             : json.contains("box")       ? Argument(json.get<WeightMap>())
             : json.contains("of_stages") ? Argument(json.get<StageOperands>())
                                          : Argument(json.get<Routing>());
  if (auto* routing = std::get_if<Routing>(&argument)) routing->stage = json.value("stage", 0);
}

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(KernelSource, path, constants, structs)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(KernelModule, source, source_hash)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(KernelStep, module, entry, grid, block, shared_bytes, cluster,
                                                overlaps, arguments)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(LibraryStep, library, record, version, workspace_bytes, routing)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(PlanPart, stages, steps, pack_steps, weights_start, output)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Numerics, partial_roundoff, normwise_error)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Plan, spec, size_generic, guards, modules, pack_steps, bare_steps,
                                   workspace_bytes, packed_weight_bytes, alignment, numerics, deterministic,
                                   spreads_nan)

std::string serialize(const Plan& plan) {
  Json json = plan;
  json["format"] = format_version;
  json["target"] = plan.architecture;
  if (plan.serves_any_rest) json["serves_any_rest"] = true;
  if (!plan.parts.empty()) json["parts"] = plan.parts;
  Json& steps = json["steps"] = Json::array();
  for (const Step& step : plan.steps) std::visit([&](const auto& kind) { steps.push_back(kind); }, step);
  if (plan.architecture != "host") {
    for (std::size_t i = 0; i < plan.modules.size(); ++i) {
      const std::string& binary = plan.modules[i].binary;
      json["modules"][i]["cubin"] = Json::binary({binary.begin(), binary.end()});
    }
  }
  std::string bytes;
  Json::to_cbor(json, bytes);
  return bytes;
}

Plan deserialize(std::string_view bytes) {
  try {
    Json json = Json::from_cbor(bytes);
    if (const int format = json.at("format"); format > format_version) {
      throw BuildError(
          fmt::format("the Plan has format {}, and this release reads up to {}. Upgrade convtune.", format,
                      format_version));
    }
    if (json.at("format") == 2)
      throw UnusablePlan(
          "the Plan has format 2, which no release wrote. Tune the layer again with --retune.");
    if (json.at("format") == 1) {
      for (const char* key : {"steps", "pack_steps"}) give_arguments(json.at(key));
    }
    auto plan = json.get<Plan>();
    plan.architecture = json.at("target");
    plan.serves_any_rest = json.contains("serves_any_rest");
    if (json.contains("parts")) json.at("parts").get_to(plan.parts);
    for (const Json& step : json.at("steps")) {
      plan.steps.push_back(step.contains("library") ? Step(step.get<LibraryStep>())
                                                    : Step(step.get<KernelStep>()));
    }
    if (plan.architecture != "host") {
      for (std::size_t i = 0; i < plan.modules.size(); ++i) {
        const auto& cubin = json.at("modules").at(i).at("cubin").get_binary();
        plan.modules[i].binary.assign(cubin.begin(), cubin.end());
      }
    }
    return plan;
  } catch (const Json::exception& error) {
    throw UnusablePlan(
        fmt::format("the Plan is damaged ({}). Tune the layer again with --retune.", error.what()));
  }
}

}  // namespace convtune
