// A Plan's stored form. Released databases hold it: a reader of today must accept every earlier version.
#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "plan/plan.h"

namespace convtune {
namespace {

using Json = nlohmann::json;
constexpr int format_version = 1;

}  // namespace

constexpr auto enum_names(Slot) {
  return std::to_array<std::string_view>(
      {"input", "output", "workspace", "packed_weights", "source_weights"});
}

void to_json(Json& json, Slot slot) { json = name_of(slot); }

void from_json(const Json& json, Slot& slot) {
  const auto found = from_name<Slot>(json.get<std::string>());
  if (!found) throw BuildError(fmt::format("the Plan names an unknown buffer, {}", json.dump()));
  slot = *found;
}

void to_json(Json& json, const Expr& expr) { json = expr.text(); }
void from_json(const Json& json, Expr& expr) { expr = Expr::parse(json.get<std::string>()); }

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(BufferRef, slot, offset_bytes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Routing, input, weights, output)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(KernelSource, path, constants, structs)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(KernelModule, source, source_hash)
// Released Plans have no cluster and no overlap.
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(KernelStep, module, entry, grid, block, shared_bytes, cluster,
                                                overlaps, routing)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(LibraryStep, library, record, version, workspace_bytes, routing)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Numerics, partial_roundoff, normwise_error)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Plan, spec, target, size_generic, guards, modules, pack_steps, bare_steps,
                                   workspace_bytes, packed_weight_bytes, alignment, numerics, deterministic,
                                   spreads_nan)

std::string serialize(const Plan& plan) {
  Json json = plan;
  json["format"] = format_version;
  Json& steps = json["steps"] = Json::array();
  for (const Step& step : plan.steps) std::visit([&](const auto& kind) { steps.push_back(kind); }, step);
  if (plan.target != "host") {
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
    const Json json = Json::from_cbor(bytes);
    if (const int format = json.at("format"); format > format_version) {
      throw BuildError(
          fmt::format("the Plan has format {}, and this release reads up to {}. Upgrade convtune.", format,
                      format_version));
    }
    auto plan = json.get<Plan>();
    for (const Json& step : json.at("steps")) {
      plan.steps.push_back(step.contains("library") ? Step(step.get<LibraryStep>())
                                                    : Step(step.get<KernelStep>()));
    }
    if (plan.target != "host") {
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
