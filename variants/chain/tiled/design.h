#pragma once

#include <optional>

#include "variants/chain/tiled/geometry.cuh"
#include "variants/variant.h"

namespace convtune::chain {

struct Params {
  int tile_h, tile_w;  // in points of the last stage
  int threads;
  int blocks;  // that share an SM
  int rows;    // the most products of 16 points in a warp's job
  int merged;  // the rows of the last stage's grid that make one point
};

// Whether its groups let each eight columns read only eight channels.
bool is_diagonal(const Problem& stage);

// Nothing if the config is illegal or pointless.
std::optional<ChainDesign> design_for(const Target& target, const Params& params);
int64_t shared_bytes_of(const ChainDesign& design);
double estimated_us(const Target& target, const Params& params, const ChainDesign& design);

}  // namespace convtune::chain
