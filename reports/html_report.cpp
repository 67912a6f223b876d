#include "reports/html_report.h"

#include <fmt/core.h>

#include <boost/algorithm/string/replace.hpp>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/file_set.h"
#include "base/version.h"
#include "db/results/ranking.h"
#include "db/results/retirement.h"
#include "ops/spec.h"

namespace convtune {

const FileSet& report_page_files();

namespace {

using nlohmann::json;

// Digits that nobody reads would double the size of the page.
json rounded(std::optional<double> value) { return value ? json(std::round(*value * 1e4) / 1e4) : json(); }

// An array, not an object, since a page can hold 100,000 of them. See readCandidate() in page/data.js.
json candidate_row(const Trial& trial, const Trial& winner) {
  const bool comparable = !winner.time_us || trial.timer == winner.timer;
  const std::string_view role = trial.id == winner.id ? "winner"
                                : trial.is_finalist() ? "finalist"
                                                      : name_of(trial.status);
  return json::array({trial.variant, to_text(trial.config), role,
                      comparable ? rounded(trial.time_us) : json(), rounded(trial.spread), trial.registers,
                      trial.shared_bytes, rounded(trial.occupancy), trial.workspace_bytes,
                      trial.size_generic ? 1 : 0, trial.detail, trial.flaw, retirement(trial)});
}

// The groups of the map of winners.
std::string kind_of(const Problem& problem) {
  if (problem.op != Op::conv) return std::string(name_of(problem.op));
  if (problem.groups > 1) return problem.c_per_group() == 1 ? "depthwise" : "grouped";
  return problem.taps() == 1 ? "pointwise" : "conv";
}

json layer_object(const Database& database, const LayerResult& layer) {
  const Trial& winner = layer.trial;
  const Problem problem = parse_spec(winner.key.spec);
  const bool host = winner.key.gpu.compute_capability == 0;
  json candidates = json::array();
  for (const Trial& trial : one_for_each_candidate(database.trials(winner.key)))
    candidates.push_back(candidate_row(trial, winner));
  return {{"name", layer.name.empty() ? winner.key.spec : layer.name},
          {"workload", layer.workload},
          {"count", layer.count},
          {"spec", winner.key.spec},
          {"kind", kind_of(problem)},
          {"dtype", name_of(problem.arithmetic)},
          {"flops", flops(problem)},
          {"bytes", compulsory_bytes(problem)},
          {"device", winner.key.gpu.name},
          {"host", host},
          {"cache", winner.key.cache},
          {"variant", winner.variant},
          {"config", to_text(winner.config)},
          {"timer", winner.timer},
          {"time", rounded(winner.time_us)},
          {"cudnn", host ? json() : rounded(layer.cudnn_us)},
          {"cudnnConv", host ? json() : rounded(layer.cudnn_conv_us)},
          {"floor", rounded(layer.floor_us)},
          {"stale", layer.stale == true},
          {"pinned", layer.pinned},
          {"disturbed", winner.disturbed},
          {"passedOver", why_passed_over(layer)},
          {"fused", fused_stages(winner)},
          {"apart", rounded(layer.apart_us)},
          {"candidates", std::move(candidates)}};
}

// In JSON a '<' occurs only inside strings, where its escape means the same and cannot end the element.
std::string for_script_element(const json& data) {
  return boost::replace_all_copy(data.dump(-1, ' ', false, json::error_handler_t::replace), "<", "\\u003c");
}

const std::string& page_file(std::string_view name) {
  return report_page_files().at(fmt::format("reports/page/{}", name));
}

}  // namespace

std::string html_report(const Database& database, const std::vector<LayerResult>& layers) {
  json data{{"version", version()}, {"layers", json::array()}};
  for (const LayerResult& layer : layers) data["layers"].push_back(layer_object(database, layer));
  std::string script;
  for (const std::string_view name :
       {"dom.js", "data.js", "roofline.js", "winner_map.js", "detail.js", "main.js"}) {
    script += page_file(name);
  }
  return fmt::format(fmt::runtime(page_file("page.html")), fmt::arg("style", page_file("style.css")),
                     fmt::arg("script", script), fmt::arg("data", for_script_element(data)));
}

}  // namespace convtune
