// The arguments of the kernels that prepare a layer in fp8. Kernels and host code share this file.
#pragma once

#include "runtime/packing/pack_batch_args.h"

namespace convtune {

constexpr int fp8_weights_run = 8, fp8_block_channels = pack_threads / 32;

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

constexpr int most_input_parts = 512, input_parts_per_sm = 2;

struct Fp8InputPart {
  unsigned long long high, low, has_left;
};

// No result of an activation is larger than min(z, above) for z > 0, or else than min(slope * |z|, below).
struct Envelope {
  float above, slope, below;
};

// For the scale at which no value of a layer's input exceeds e4m3, after the steps before its op.
struct Fp8InputArgs {
  const void* input = nullptr;  // dense, of a multiple of 16 bytes
  DType type = DType::f32;
  long long elements = 0, channels = 1;
  // A sheet is adjacent elements with the same constants: a channel's plane, or else whole pixels.
  bool is_planar = false;
  long long sheet_elements = 1;
  long long constants = 1;                          // in each of the next two
  const float *gains = nullptr, *shifts = nullptr;  // null: 1 and 0
  Envelope envelope{};
  // If a norm alone has made those two: the root of a group's values, and the norm's own gains and shifts.
  float most_deviations = 0;
  const float *norm_gains = nullptr, *norm_shifts = nullptr;
  Fp8InputPart* of_parts = nullptr;  // may hold anything
  float* scale = nullptr;
};

constexpr int fp8_stream_width = 8;

// For that scale and the rounding too. Sheets are of whole pixels, and are cut into rows of whole pixels.
struct Fp8StreamArgs : Fp8InputArgs {
  void* quantized = nullptr;
  bool takes_silu = false;
  unsigned item_stride = 0;  // of the gains and shifts
  // If set, those are a norm's own, and these are its input's moments by item and group.
  const float *means = nullptr, *variances = nullptr;
  unsigned groups = 1, group_channels = 1;
  float epsilon = 0;
  unsigned row_vectors = 1, last_row_vectors = 0;
  int whole_rows = 0;
  unsigned strands = 0;  // one for each sheet and place in a row
};

}  // namespace convtune
