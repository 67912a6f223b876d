#include <algorithm>
#include <memory>
#include <numeric>

#include "variants/patch/designer.h"
#include "variants/patch/patch_variant.h"

namespace convtune {
namespace patch {
namespace {

// The wavefronts of one gather: four adjacent words at each of eight strips.
int64_t gather_wavefronts(int64_t strip_words) {
  if (strip_words <= 4) return 1;
  std::array<int, 32> hits{};
  for (int lane = 0; lane < warp_size; ++lane) ++hits[(lane / 4 * strip_words + lane % 4) % 32];
  return *std::max_element(hits.begin(), hits.end());
}

class Folded : public PatchVariant {
 public:
  Folded() : PatchVariant("folded") {}

  std::string summary() const override {
    return "tensor cores with the filter's rows folded into the reduction, for a few input channels";
  }

 protected:
  Support supports_channels(const Problem& p) const override {
    if (p.groups > 1) return Support::no("needs one group");
    if (p.c > 15 || p.c == 8)
      return Support::no("needs fewer than 16 input channels, and not 8, which need no padding");
    return Support::yes();
  }

  // The words are those of folded.cu.
  std::optional<CostedPath> path_for(const Design& design) const override {
    const Problem& p = design.problem();
    const SizedWindow& row = design.row();
    const int64_t size = design.in_size(), per_word = 4 / size, strip = design.params.strip;
    const int64_t pixel_elements = p.input().layout == Layout::nchw ? 1 : p.c,
                  channel_planes = p.c / pixel_elements;
    const int64_t point_elements = row.step * pixel_elements, run_elements = row.span() * pixel_elements;
    // Every strip must start on a word.
    if (strip * point_elements % per_word != 0 && design.strips_per_row() > 1) return std::nullopt;

    CostedPath path{};
    path.passes = 1;
    const int64_t run_words = ceil_div(run_elements, per_word);
    const int64_t quads =
        ceil_div(channel_planes * design.windows.d.taps * design.windows.h.taps * run_words, 4);
    path.pass_steps = ceil_div(quads, 2);
    path.depth = quads / 2.0;
    path.has_zero_weights =
        4 * quads * per_word > p.c * design.windows.d.taps * design.windows.h.taps * row.taps;
    if (products_over(design, path.depth) > 600 || quads * strip > 300) return std::nullopt;

    const int64_t aligned_pixels = std::gcd(design.in_row_factor(), design.tile_alignment());
    const bool joins_pixels = design.target.is_contiguous(Like::input, Dim::w, Dim::channel);
    path.load_width = std::gcd((joins_pixels ? aligned_pixels : 1) * pixel_elements,
                               design.target.vector_width(Like::input, 16 / size));
    path.asynchronous = p.has_plain_input() && path.load_width * size >= 4;
    const int64_t line_lead =
        round_up(-row.origin * pixel_elements, path.load_width) + row.origin * pixel_elements;
    // A run of odd length has an element to spare, which can bring its start to a word.
    const int64_t run_lead = run_elements % per_word * (line_lead % per_word);
    const int64_t line_elements =
        line_lead - run_lead + (design.tile.w - 1) * point_elements + run_words * per_word;
    const int64_t line_pieces = ceil_div(line_elements, path.load_width);
    const int64_t line_bytes = continuing_pitch(round_up(line_elements * size, 16), design.windows.h.step,
                                                design.tile.w * point_elements * size);
    path.patch = design.patch();
    const int64_t lines = channel_planes * path.patch.d * path.patch.h;
    path.patch_bytes = round_up(lines * line_bytes, 128);
    path.layout = FoldedLines{run_words, run_lead, line_lead, line_pieces, line_bytes / 4};

    // Points that lie close together share their words.
    const int64_t first = (line_lead - run_lead) % per_word;
    const bool straddles = first != 0 || (strip > 1 && point_elements % per_word != 0);
    const int64_t covered = ceil_div(first + (strip - 1) * point_elements + per_word, per_word);
    const double gathers = 2.0 * quads * std::min<double>(covered, strip * (straddles ? 1.5 : 1));
    path.fragment_loads = gathers + quads * (straddles ? strip + 1 : 1);
    path.fragment_wavefronts = gathers * gather_wavefronts(strip * point_elements / per_word);
    path.fragment_registers = 16 + 2 * strip;
    path.patch_loads = lines * line_pieces / double{warp_size};
    path.patch_instructions = path.patch_loads * 9 + 20 * design.warps();
    path.load_registers = path.asynchronous ? 0 : 32;
    return path;
  }
};

}  // namespace
}  // namespace patch

std::unique_ptr<Variant> make_patch_folded() { return std::make_unique<patch::Folded>(); }

}  // namespace convtune
