#include "ops/chain/parts.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace convtune {
namespace {

using TimedCut = std::pair<double, Cut>;

void add_completions(const TimedCut& start, const std::vector<PartOffer>& offers, int stages,
                     std::vector<TimedCut>& cuts) {
  const int done = start.second.empty() ? 0 : start.second.back().stages.last;
  if (done == stages) cuts.push_back(start);
  for (const auto& [choice, time_us] : offers) {
    if (choice.stages.first != done + 1) continue;
    TimedCut longer{start.first + time_us, start.second};
    longer.second.push_back(choice);
    add_completions(longer, offers, stages, cuts);
  }
}

// Takes it out of the config.
std::optional<PartChoice> take_part(Config& config, StageRange stages) {
  const auto named = config.find(stages.text());
  if (named == config.end()) return std::nullopt;
  PartChoice part{stages, to_text(config.extract(named).mapped())};
  const std::string prefix = stages.text() + ".";
  std::erase_if(config, [&](const auto& item) {
    if (item.first.starts_with(prefix)) part.config[item.first.substr(prefix.size())] = item.second;
    return item.first.starts_with(prefix);
  });
  return part;
}

}  // namespace

std::string StageRange::text() const {
  return count() == 1 ? std::to_string(first) : fmt::format("{}-{}", first, last);
}

Problem part_of(const Problem& chain, StageRange stages) {
  Problem part = chain.stage(stages.first);
  part.moment_groups = 0;
  if (stages.count() == 1) return canonical(std::move(part));
  part.op = chain_op;
  part.output() = chain.stage(stages.last).output();
  part.stages.assign(chain.stages.begin() + stages.first - 1, chain.stages.begin() + stages.last);
  return canonical(std::move(part));
}

bool adds_own_input(const Problem& stage) {
  const Tensor* residual = stage.operand_of(StepKey::residual);
  return residual != nullptr && residual->name == stage.input().name;
}

void add_own_input(Problem& stage) {
  std::ranges::find(stage.tensors, StepKey::residual, &Tensor::step)->name = stage.input().name;
}

std::string variant_for(const Cut& cut) {
  if (cut.size() == 1) return cut[0].variant;
  return std::string(std::ssize(cut) == cut.back().stages.last ? apart_variant : cut_variant);
}

Config config_of(const Cut& cut) {
  Config config;
  for (const PartChoice& part : cut) {
    config[part.stages.text()] = part.variant;
    for (const auto& [key, value] : part.config) config[part.stages.text() + "." + key] = value;
  }
  return config;
}

Cut cut_of(const Config& config, int stages) {
  Config rest = config;
  Cut cut;
  StageRange next;
  for (; next.last <= stages; ++next.last) {
    if (auto part = take_part(rest, next)) {
      cut.push_back(std::move(*part));
      next.first = next.last + 1;
    }
  }
  if (!rest.empty() || next.first <= stages)
    throw BuildError(fmt::format("the config {} is no cut of {} stages", to_text(config), stages));
  return cut;
}

std::vector<Cut> cuts_by_time(const std::vector<PartOffer>& offers, int stages) {
  std::vector<TimedCut> timed;
  add_completions({}, offers, stages, timed);
  std::ranges::stable_sort(timed, {}, &TimedCut::first);
  std::vector<Cut> cuts;
  cuts.reserve(timed.size());
  for (auto& [time_us, cut] : timed) cuts.push_back(std::move(cut));
  return cuts;
}

}  // namespace convtune
