// A chain cut into parts, each of which is a layer or a shorter chain.
#pragma once

#include <compare>
#include <string>
#include <string_view>
#include <vector>

#include "ops/config.h"
#include "ops/problem.h"

namespace convtune {

// The variants that run a chain in parts: each stage apart, and with some stages fused.
constexpr std::string_view apart_variant = "chain.apart", cut_variant = "chain.cut";

// Stages count from 1.
struct StageRange {
  int first = 1, last = 1;

  int count() const { return last - first + 1; }
  std::string text() const;  // "2" or "2-4"
  auto operator<=>(const StageRange&) const = default;
};

// A layer if it is one stage.
Problem part_of(const Problem& chain, StageRange stages);

// Whether a stage of a chain has `residual=input`. As a layer alone, it takes its input twice.
bool adds_own_input(const Problem& stage);
void add_own_input(Problem& stage);  // in place of the residual that it has

// What runs one part.
struct PartChoice {
  StageRange stages;
  std::string variant;
  Config config;
};
// In the order of the stages.
using Cut = std::vector<PartChoice>;

// That which runs it. For one part, that is the part's own.
std::string variant_for(const Cut& cut);
// As in 1-2=chain.tiled,1-2.rows=4,3=naive,3.threads=128.
Config config_of(const Cut& cut);
// Throws BuildError unless the config is such, and has each of so many stages once.
Cut cut_of(const Config& config, int stages);

struct PartOffer {
  PartChoice choice;
  double time_us = 0;
};
// Every cut that can be made of these parts, with the least sum of times first.
std::vector<Cut> cuts_by_time(const std::vector<PartOffer>& offers, int stages);

}  // namespace convtune
