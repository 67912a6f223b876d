// The arguments of the kernels in kernels.cu. Kernels and host code share this file.
#pragma once

#include "ops/chain/chain_bound.h"
#include "ops/geometry.h"

namespace convtune {

constexpr int verifier_threads = 128;
constexpr unsigned char poison_byte = 0xff;  // a NaN in every float type
constexpr long long guard_bytes = 4096;

// Shortens an axis: its first `head` and last `tail` positions stay, and those between repeat.
struct AxisFold {
  long long extent = 1, folded = 1, head = 1, period = 1, tail = 0;

  long long operator()(long long position) const {
    if (position < head) return position;
    return position >= extent - tail ? position - (extent - folded) : head + (position - head) % period;
  }
};

// Takes an offset in a tensor to that in a smaller one. The default keeps it.
struct Fold {
  int rank = 0;
  AxisFold axes[6];  // the fastest first

  long long operator()(long long offset) const {
    long long result = 0, step = 1;
    for (int a = 0; a < rank; ++a) {
      const long long rest = offset / axes[a].extent;
      result += axes[a](offset - rest * axes[a].extent) * step;
      step *= axes[a].folded;
      offset = rest;
    }
    return result + offset * step;
  }
};

// Takes the number of an element to its offset in a view. The default keeps it.
struct Placement {
  int rank = 0;
  long long extents[6], strides[6];  // the fastest first

  long long operator()(long long number) const {
    long long offset = 0;
    for (int a = 0; a < rank; ++a) {
      offset += number % extents[a] * strides[a];
      number /= extents[a];
    }
    return offset + number;
  }
};

// Finds the channel of an offset, in any layout.
struct ChannelOrder {
  long long step = 1, count = 1;         // of the channels in a group, or of all
  long long group_step = 1, groups = 1;  // where groups lie apart

  long long operator()(long long offset) const {
    return (groups > 1 ? offset / group_step % groups * count : 0) + offset / step % count;
  }
};

// Each draws values from -1 to 1.
enum class Draw {
  levels,      // equally spaced ones
  uniform,     // any
  nonzero,     // any of at least 1/2 in magnitude
  parameters,  // by channel in turn: 1, -3/4, 1/8
};

// Where a second magnitude applies: to half of the channels or of the elements.
enum class Boost { none, channels, elements };

// An element is a draw times a magnitude, plus the mean.
struct Values {
  Draw draw = Draw::levels;
  int levels = 2;
  float magnitude = 1;
  Boost boost = Boost::none;
  float boosted_magnitude = 1;
  float mean = 0;
};

// A value in place of a drawn one.
struct Plant {
  long long offset;
  float value;
};

// Fills a tensor and its guard bands. An element depends only on its folded number.
struct FillArgs {
  void* data;
  long long count, span;
  DType dtype;
  Placement place;
  Fold fold;
  Placement shared;  // of a view that overlaps itself, where elements with one address need one value
  Values values;
  unsigned seed;
  ChannelOrder channel_of;
  long long first_channel;  // what channel 0 counts as
  const Plant* plants;      // in order of offset
  int plant_count;
};

struct ReferenceStep {
  StageStep step;
  const void* operand;  // null if it has none
  DType type;
  bool by_channel;
  Placement place;
};

struct ReferenceQuantizer {
  const float* values;  // null if the layer lacks it
  bool by_channel;
};

constexpr int reference_tile_pixels = 32, reference_tile_channels = 64;

// How the reference cuts the outputs of a wide layer. A point is an output pixel of one phase.
struct ReferenceTiling {
  long long phases[3]{}, points[3]{};
  long long point_tiles = 0, channel_tiles = 0, tiles = 0;

  constexpr explicit ReferenceTiling(const Geometry& g) {
    long long all_points = g.n, all_phases = 1;
    for (int a = 0; a < 3; ++a) {
      phases[a] = g.op != Op::deconv ? 1 : g.stride[a] < g.out[a] ? g.stride[a] : g.out[a];
      points[a] = (g.out[a] - 1) / phases[a] + 1;
      all_points *= points[a], all_phases *= phases[a];
    }
    point_tiles = (all_points - 1) / reference_tile_pixels + 1;
    channel_tiles = (g.k / g.groups - 1) / reference_tile_channels + 1;
    tiles = g.groups * all_phases * point_tiles * channel_tiles;
  }
};

struct ReferenceArgs {
  const void* input;
  Placement input_place;
  const void* weights;  // [taps, b, a], the order WeightLayout::rsck; or a wgrad's gradient
  Expectation* expected;
  long long first, count;  // of the outputs
  Geometry geometry;
  BoundRules rules;
  int steps_before, step_count;
  ReferenceStep steps[step_key_count];
  ChannelNorm in_norm;
  float epsilon;
  ReferenceQuantizer quantizers[quant_key_count];
  DType in_type, weight_type, out_type;  // so that one compilation serves all quantised layers
};

// Of one stage of a chain.
struct ChainStageArgs {
  ReferenceArgs
      stage;  // its `input` is null unless it is the first, and its `expected` unless it is the last
  Uncertain* inputs;
  Uncertain* outputs;
  Uncertain* residuals;  // with `residual=input`: the inputs before their steps
  bool upsamples, shuffles;
  bool has_random_signs;  // of its weights
};

constexpr int gradient_slices = 16;  // the threads that share an output of a wgrad

struct BiasGradientArgs {
  const void* summed;
  Layout layout;
  long long n, channels, pixels;
  BoundRules rules;
  Expectation* expected;
};

struct MomentsArgs {
  const void* output;
  Placement place;
  DType dtype;
  Geometry geometry;
  long long groups;
  Expectation* expected;  // [2, n, groups]
};

// Adds a sum of the 16-bit words, each weighted by its place, to *total.
struct ChecksumArgs {
  const unsigned short* words;
  long long count;
  unsigned long long* total;
};

constexpr unsigned long long verdict_none = ~0ULL;
struct Verdict {
  unsigned long long checksum;  // of the operands
  unsigned long long wrong_outputs;
  unsigned long long wrong_nans;  // of those
  // These start as verdict_none.
  unsigned long long first_wrong;
  unsigned long long first_broken_guard;  // its number in CompareArgs::guards
  unsigned long long first_written_gap;   // its offset
};

struct CompareArgs {
  // Two for each tensor, the packed weights and the workspace. The longest chain has most.
  static constexpr int most_guards = 2 * 92;
  const void* output;
  Placement place;
  const Expectation* expected;
  Fold fold;  // from an output, counted from `first`, to its expectation
  long long first, count;
  DType dtype;
  Numerics numerics;
  const unsigned char* guards[most_guards];
  int guard_count;
  Verdict* verdict;
};

// Looks for an element between the rows of an output whose bytes are no longer all `poison`.
struct GapArgs {
  const unsigned char* output;
  long long span;
  int element_bytes;
  unsigned char poison;
  Placement by_stride;  // with the least stride first
  Verdict* verdict;
};

}  // namespace convtune
