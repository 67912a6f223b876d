// patch.shifted: conv and deconv on tensor cores, with each tap a shifted view of a patch in shared memory.
// Thread: its share of mma.sync's fragments, for config::strip adjacent points.
// Warp:   config::columns columns of 16 strips. A fragment of inputs serves every point and tap that meet
//         at its pixel, so a strip of 4 under 3 taps loads 6 fragments for 12 uses.
// Block:  one patch with all the input channels of its columns, then further tiles with the same weights.
// Should win on grouped layers and up to about 128 channels, where the input is read only once.
// Should lose on many channels, whose patch leaves room for few points, and under large dilations.
#include "variants/patch/pipeline.cuh"

namespace {

constexpr ShiftedPatch shifted = FROM_HOST(ShiftedPatch);
constexpr int bundle_chunks = shifted.bundle_chunks, chunk_bytes = 16,
              chunk_elements = chunk_bytes / sizeof(In);

// Strips start an odd number of chunks apart, so that ldmatrix meets no bank conflict at any stride.
INLINE int column_bytes(u32 x) {
  return x * shifted.pixel_pitch + x / (config::strip * window.w.step) * shifted.strip_padding;
}

INLINE int row_bytes(int plane, int row) { return plane * shifted.plane_pitch + row * shifted.row_pitch; }

struct Pixels {
  static constexpr Triple<int> size = patch;
  static constexpr int groups = columns.bundles_per_block, group_channels = bundle_inputs,
                       group_chunks = bundle_chunks;
  static constexpr int width = input_path.load_width, lead = floor_mod(window.w.origin, width),
                       registers = shifted.load_registers;
  static INLINE int offset(int plane, int row, int x) {
    return static_cast<u32>(row_bytes(plane, row) + column_bytes(x)) / sizeof(In);
  }
};

// A pass covers some chunks of channels under some taps of one filter row, or of all; its steps are unrolled.
constexpr int pass_rows = shifted.pass.rows, pass_taps = shifted.pass.taps, pass_chunks = shifted.pass.chunks;
constexpr int row_steps = input_path.pass_steps / pass_rows;
constexpr int passes_along_height = window.h.taps / pass_rows;
constexpr int passes_along_row = ceil_div(window.w.taps, pass_taps);
constexpr int passes_along_channels = bundle_chunks / pass_chunks;

struct PassStart {
  Triple<int> tap;
  int chunk;
};

INLINE PassStart pass_at(u32 number) {
  const auto [row, along_row, along_channels] =
      unflatten<window.d.taps * passes_along_height, passes_along_row, passes_along_channels>(number);
  const auto [unused, d, h] = unflatten<1, window.d.taps, passes_along_height>(row);
  return {{d, h, along_row * pass_taps}, along_channels * pass_chunks};
}

// Two chunks, or one if `half`, under each tap of a pass. `inputs` is the lane's address at the row's start.
template <bool half>
INLINE void multiply_taps(Sums& sums, const char* inputs, int first_tap, Weights& weights, int pass,
                          int first_step) {
  // Point p under tap t reads the pixel that point p + points_on read under tap t - taps_back.
  constexpr int taps_back = window.w.step / shifted.common_step;
  constexpr int points_on = window.w.spacing / shifted.common_step;
  constexpr LiveProducts<pass_rows, pass_taps> live;
  StepInputs fragments[pass_taps][config::strip];
  UNROLL
  for (int tap = 0; tap < pass_taps; ++tap) {
    const StepWeights step = weights.next(pass, first_step + tap);
    UNROLL
    for (int point = 0; point < config::strip; ++point) {
      StepInputs& fragment = fragments[tap][point];
      if (tap >= taps_back && point + points_on < config::strip) {
        fragment = fragments[tap - taps_back][point + points_on];
      } else {
        const int x = point * window.w.step + (first_tap + tap) * window.w.spacing;
        load_matrices<half ? 2 : 4>(fragment.words, inputs + column_bytes(x));
      }
      multiply<half>(sums[point], fragment, step, live.under[first_step / row_steps][tap]);
    }
  }
}

struct Shifted {
  static INLINE bool is_half_step(int step) { return step % row_steps / pass_taps == pass_chunks / 2; }

  static INLINE Term term_at(int step, int row) {
    const auto [tap, chunk] = pass_at(step / input_path.pass_steps);
    const auto [h, pair, w] =
        unflatten<pass_rows, row_steps / pass_taps, pass_taps>(step % input_path.pass_steps);
    return {(chunk + 2 * pair) * chunk_elements + row, {tap.d, tap.h + h, tap.w + w}};
  }

  static INLINE StepRow row_of(const Term& term) {
    const u32 chunk = term.channel / chunk_elements, in_pass = chunk % pass_chunks;
    const u32 h = term.tap.h, w = term.tap.w;
    const u32 row_of_passes = term.tap.d * passes_along_height + h / pass_rows;
    const u32 pass =
        (row_of_passes * passes_along_row + w / pass_taps) * passes_along_channels + chunk / pass_chunks;
    return {
        pass * input_path.pass_steps + h % pass_rows * row_steps + in_pass / 2 * pass_taps + w % pass_taps,
        in_pass % 2 * chunk_elements + term.channel % chunk_elements};
  }

  static INLINE void load(In* destination, const InputBox& from) {
    stage_pixels<threads, Pixels>(destination, from);
  }

  static INLINE void accumulate(Sums& sums, const In* pixels, int job, int bundle, Weights& weights) {
    const Triple<int> strip = strip_at(job * strips_per_job + lane_index() % strips_per_job);
    const char* const source =
        reinterpret_cast<const char*>(pixels) +
        (row_bytes(strip.d * window.d.step, strip.h * window.h.step) +
         strip.w * column_bytes(config::strip * window.w.step) + bundle * bundle_chunks * chunk_bytes);
    const int second_chunk = lane_index() / strips_per_job * chunk_bytes;

    const auto run_pass = [&](int pass) {
      const auto [tap, first_chunk] = pass_at(pass);
      UNROLL
      for (int row = 0; row < pass_rows; ++row) {
        const char* inputs = source + row_bytes(tap.d * window.d.spacing, (tap.h + row) * window.h.spacing) +
                             first_chunk * chunk_bytes;
        UNROLL
        for (int pair = 0; pair < pass_chunks / 2; ++pair) {
          multiply_taps<false>(sums, inputs + second_chunk + 2 * pair * chunk_bytes, tap.w, weights, pass,
                               row * row_steps + pair * pass_taps);
        }
        if constexpr (pass_chunks % 2 == 1) {
          multiply_taps<true>(sums, inputs + (pass_chunks - 1) * chunk_bytes, tap.w, weights, pass,
                              (row + 1) * row_steps - pass_taps);
        }
      }
    };
    if constexpr (shifted.unrolled) {
      UNROLL
      for (int pass = 0; pass < input_path.passes; ++pass) run_pass(pass);
    } else {
      NO_UNROLL
      for (int pass = 0; pass < input_path.passes; ++pass) run_pass(pass);
    }
  }
};

}  // namespace

KERNEL(patch_shifted, threads, occupancy.blocks_per_sm) { convolve_tiles<Shifted>(args); }

PACKING_KERNEL(patch_shifted_pack) { pack_fragments<Shifted>(args); }
