// patch.folded: conv and deconv of a few input channels on tensor cores, with the filter's rows folded into
// the reduction, so that three channels are not padded to eight.
// Thread: gathers its fragments word by word from rows that lie in shared memory as they do in the input.
// Warp:   config::columns columns of 16 strips of config::strip points.
// Block:  one patch, then further tiles with the same weights.
// Should win on stems: up to four input channels, in either layout.
// Should lose from eight channels on, where patch.shifted loads a fragment with one instruction.
#include "variants/patch/pipeline.cuh"

namespace {

// A line is a row of the patch: of all channels, or in nchw of one. A run is what one filter row covers of
// it.
constexpr FoldedLines lines = FROM_HOST(FoldedLines);
constexpr bool planar = layer::layout == Layout::nchw;
constexpr int channel_planes = planar ? layer::c : 1, pixel_elements = planar ? 1 : layer::c;
constexpr int point_elements = window.w.step * pixel_elements;
constexpr int run_words = lines.run_words;
constexpr int word_count = channel_planes * window.d.taps * window.h.taps * run_words;
// A quad is the four words that the lanes of a row of the product hold; two make a step.
constexpr int quad_count = ceil_div(word_count, 4);

INLINE int line_words(int channel, int plane, int row) {
  return ((channel * patch.d + plane) * patch.h + row) * lines.line_words;
}

struct Lines {
  static constexpr int channels = channel_planes, planes = patch.d, rows = patch.h;
  static constexpr int pieces = lines.line_pieces, width = input_path.load_width, lead = lines.line_lead;
  static INLINE int offset(int channel, int plane, int row) {
    return line_words(channel, plane, row) * per_word;
  }
};

struct Word {
  int channel, tap_d, tap_h, in_run;
};

INLINE Word word_at(int number) {
  const int run = number / run_words, plane = run / window.h.taps;
  return {plane / window.d.taps, plane % window.d.taps, run % window.h.taps, number % run_words};
}

// Words past the last have zero weights, and read the last again.
INLINE int word_offset(int number) {
  const Word word = word_at(smaller(number, word_count - 1));
  return line_words(word.channel, word.tap_d * window.d.spacing, word.tap_h * window.h.spacing) + word.in_run;
}

// How far a lane's word lies from the first of its quad. Few quads differ in this, so they share registers.
INLINE int offset_in_quad(int quad, int lane_in_quad) {
  const auto entry = [&](int lane) {
    return static_cast<u32>(word_offset(4 * quad + lane) - word_offset(4 * quad));
  };
  // Picks one of four 16-bit entries; the first is zero.
  return __byte_perm(entry(1) << 16, entry(2) | entry(3) << 16, 0x10 + 0x22 * lane_in_quad);
}

// The word that starts `element` elements on, which may straddle two.
INLINE u32 word_from(const u32* words, int element) {
  const u32* first = words + element / per_word;
  return element % per_word == 0 ? first[0] : __byte_perm(first[0], first[1], 0x5432);
}

template <bool half>
INLINE void multiply_step(Sums& sums, const u32* const (&strips)[2], int step, const StepWeights& weights) {
  const u32* words[4];
  UNROLL
  for (int i = 0; i < (half ? 2 : 4); ++i) {
    const int quad = 2 * step + i / 2;
    words[i] = strips[i % 2] + offset_in_quad(quad, lane_index() % 4) + word_offset(4 * quad);
  }
  UNROLL
  for (int point = 0; point < config::strip; ++point) {
    StepInputs inputs;
    UNROLL
    for (int i = 0; i < (half ? 2 : 4); ++i)
      inputs.words[i] = word_from(words[i], lines.line_lead - lines.run_lead + point * point_elements);
    multiply<half>(sums[point], inputs, weights);
  }
}

struct Folded {
  static INLINE bool is_half_step(int step) { return step == quad_count / 2; }

  static INLINE Term term_at(int step, int row) {
    const int number = 8 * step + row / per_word;
    const Word word = word_at(number);
    const int element = word.in_run * per_word + row % per_word - lines.run_lead;
    const int x = element / pixel_elements;
    const bool exists = number < word_count && element >= 0 && x % window.w.spacing == 0;
    return {planar ? word.channel : element % pixel_elements,
            {word.tap_d, word.tap_h, exists ? x / window.w.spacing : -1}};
  }

  static INLINE StepRow row_of(const Term& term) {
    const u32 run = ((planar ? term.channel : 0) * window.d.taps + term.tap.d) * window.h.taps + term.tap.h;
    const u32 element = run * run_words * per_word + lines.run_lead +
                        term.tap.w * window.w.spacing * pixel_elements + (planar ? 0 : term.channel);
    return {element / (8 * per_word), element % (8 * per_word)};
  }

  static INLINE void load(In* destination, const InputBox& from) {
    stage_rows<threads, Lines>(destination, from);
  }

  static INLINE void accumulate(Sums& sums, const In* source, int job, int /*bundle*/, Weights& weights) {
    const auto start_of = [&](int half) {
      const Triple<int> strip = strip_at(job * strips_per_job + 8 * half + lane_index() / 4);
      return reinterpret_cast<const u32*>(source) +
             line_words(0, strip.d * window.d.step, strip.h * window.h.step) +
             strip.w * (config::strip * point_elements / per_word);
    };
    const u32* const strips[2] = {start_of(0), start_of(1)};
    UNROLL
    for (int step = 0; step < quad_count / 2; ++step)
      multiply_step<false>(sums, strips, step, weights.next(0, step));
    if constexpr (quad_count % 2 == 1)
      multiply_step<true>(sums, strips, quad_count / 2, weights.next(0, quad_count / 2));
  }
};

}  // namespace

KERNEL(patch_folded, threads, occupancy.blocks_per_sm) { convolve_tiles<Folded>(args); }

PACKING_KERNEL(patch_folded_pack) { pack_fragments<Folded>(args); }
