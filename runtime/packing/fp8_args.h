// The arguments of fp8_weights.cuh and fp8_input_scale.cuh. Kernels and host code share this file.
#pragma once

#include "runtime/packing/pack_batch_args.h"

namespace convtune {

constexpr int fp8_weights_run = 8;

// One conv's weights, which become e4m3 in krsc with a scale for each output channel. Those of a conv after
// upsampling are summed to those of a deconv, in rsck.
struct Fp8WeightsJob {
  const void* source = nullptr;
  void* quantized = nullptr;
  const int* cell_places = nullptr;  // where each cell of that order goes instead; null if they stay
  float* scales = nullptr;
  int out_channels = 0, channels = 0;  // the latter of a group, in whole runs
  int given_taps = 0, taps = 0;
  int channel_stride = 0, tap_stride = 0;  // of the source
  short filter[3]{}, factor[3]{};          // of the deconv; 0 for a conv
  DType type = DType::f32;
};

struct Fp8WeightsArgs {
  static constexpr int most_jobs = 32;

  unsigned first_block[most_jobs];  // ascending; all ones past the last job
  Fp8WeightsJob jobs[most_jobs];
};

constexpr int most_input_parts = 256;

struct Fp8InputPart {
  unsigned long long mark;
  float largest;
};

// No result of an activation is larger than min(z, above) for z > 0, or else than min(slope * |z|, below).
struct Envelope {
  float above, slope, below;
};

// For the scale at which no value of a layer's input exceeds e4m3, after the steps before its op.
struct Fp8InputArgs {
  const void* input = nullptr;  // dense, of a multiple of 16 bytes
  DType type = DType::f32;
  long long elements = 0;
  // A sheet is adjacent elements with the same constants: a channel's plane, or else whole pixels.
  bool is_planar = false;
  long long sheet_elements = 1;
  ModulationArgs vectors;  // without steps. The kernel also makes the new ones, which spares a launch
  Envelope envelope{};
  // If a norm alone has made those: the root of a group's values, and the norm's own gains and shifts.
  float most_deviations = 0;
  const float *norm_gains = nullptr, *norm_shifts = nullptr;
  int parts = 0;
  Fp8InputPart* of_parts = nullptr;  // may hold anything
  float* scale = nullptr;
};

}  // namespace convtune
