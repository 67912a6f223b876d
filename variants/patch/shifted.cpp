#include <algorithm>
#include <memory>
#include <numeric>

#include "variants/patch/designer.h"
#include "variants/patch/patch_variant.h"

namespace convtune {
namespace patch {
namespace {

constexpr int64_t chunk_bytes = 16;

// Streamed weights wait in registers a pass ahead, which limits its steps.
Pass pass_for(const Design& design, int64_t bundle_chunks) {
  const int64_t row_taps = design.row().taps;
  const int64_t most_steps =
      design.params.weights == streamed ? std::min<int64_t>(24 / design.products(), 12) : 12;
  Pass pass{1, row_taps, bundle_chunks};
  // A pass over all the rows knows which products each of them can skip.
  const SizedWindow& height = design.windows.h;
  if (row_taps <= most_steps && height.taps * height.phases > design.problem().h().filter &&
      height.taps * row_taps <= 9 && (design.columns.phase_products || design.params.weights == in_registers))
    pass.rows = height.taps;
  if (row_taps > most_steps) {
    pass.taps = most_steps;
    for (int64_t taps = most_steps; 2 * taps >= most_steps; --taps) {
      if (round_up(row_taps, taps) < round_up(row_taps, pass.taps)) pass.taps = taps;
    }
  }
  if (bundle_chunks % 2 == 0) {
    while (pass.chunks > 2 && (pass.steps() > most_steps || bundle_chunks % pass.chunks != 0))
      pass.chunks -= 2;
  }
  return pass;
}

// About what LiveProducts in product.cuh leaves of the products.
double live_share(const Design& design, const Pass& pass) {
  const Problem& p = design.problem();
  const auto share = [](int64_t filter, const SizedWindow& window) {
    return std::min(1.0, static_cast<double>(filter) / (window.taps * window.phases));
  };
  if (pass.taps != design.row().taps) return 1;
  if (design.columns.phase_products)
    return share(p.w().filter, design.row()) * (pass.rows > 1 ? share(p.h().filter, design.windows.h) : 1);
  // A lane's run is the phases of a row, and a product has two of them.
  const bool phase_pairs =
      p.k == 1 && design.stores.columns == design.row().phases && design.row().phases > 2;
  return phase_pairs ? share(round_up(p.w().filter, 2), design.row()) : 1;
}

void lay_out_patch(const Design& design, ShiftedPatch& layout, CostedPath& path) {
  const int64_t strip_pixels = design.params.strip * design.row().step;
  int64_t pixel_chunks = design.columns.bundles_per_block * layout.bundle_chunks;
  // The transposing loader's lanes write different pixels, not different chunks of one.
  if (design.problem().input().layout == Layout::nchw) pixel_chunks |= 1;
  layout.pixel_pitch = pixel_chunks * chunk_bytes;
  layout.strip_padding = strip_pixels * pixel_chunks % 2 == 0 ? chunk_bytes : 0;

  const int64_t row_of_strips =
      design.strips_per_row() * (strip_pixels * layout.pixel_pitch + layout.strip_padding);
  const int64_t row_bytes =
      path.patch.w * layout.pixel_pitch + (path.patch.w - 1) / strip_pixels * layout.strip_padding;
  layout.row_pitch = continuing_pitch(row_bytes, design.windows.h.step, row_of_strips);
  layout.plane_pitch =
      continuing_pitch(path.patch.h * layout.row_pitch, design.windows.d.step, design.tile.h * row_of_strips);
  path.patch_bytes = round_up(path.patch.d * layout.plane_pitch, 128);
}

void choose_loads(const Design& design, ShiftedPatch& layout, CostedPath& path) {
  const Problem& p = design.problem();
  const int64_t chunk_elements = chunk_bytes / design.in_size();
  const int64_t pixel_elements = design.columns.bundles_per_block * layout.bundle_chunks * chunk_elements;
  if (p.input().layout == Layout::nchw) {
    path.load_width = std::gcd(std::gcd(design.in_row_factor(), design.tile_alignment()),
                               design.target.vector_width(Like::input, 4));
    const int64_t row_loads = ceil_div(path.patch.w + path.load_width - 1, path.load_width);
    path.patch_loads = path.patch.d * path.patch.h * row_loads * pixel_elements / double{warp_size};
    path.patch_instructions = path.patch_loads * (2 + (30.0 + 10 * path.load_width) / chunk_elements);
    // Loads wait in the registers that the sums have left.
    const int64_t sum_registers = 4 * design.params.strip * design.products();
    path.load_registers = path.load_width == 1 ? 48 : std::clamp<int64_t>(sum_registers + 16, 48, 96);
  } else {
    path.load_width =
        std::gcd(design.columns.bundle_inputs, design.target.vector_width(Like::input, chunk_elements));
    path.asynchronous = p.has_plain_input() && path.load_width * design.in_size() >= 4;
    path.patch_loads =
        path.patch.volume() * pixel_elements / static_cast<double>(warp_size * path.load_width);
    path.patch_instructions = path.patch_loads * 7 + 20 * design.warps();
    path.load_registers = path.asynchronous ? 0 : 32;
  }
  layout.load_registers = path.load_registers;
}

class Shifted : public PatchVariant {
 public:
  Shifted() : PatchVariant("shifted") {}

  std::string summary() const override {
    return "tensor cores over shifted views of an input patch, for grouped layers and few channels";
  }

 protected:
  Support supports_channels(const Problem& p) const override {
    if (p.c_per_group() > 512) return Support::no("needs at most 512 input channels a group");
    if (p.groups == 1 && p.c * size_of(p.input().type) <= 8 && p.taps() > 1)
      return Support::no("would multiply mostly zeros on so few channels");
    return Support::yes();
  }

  std::optional<CostedPath> path_for(const Design& design) const override {
    const SizedWindow& row = design.row();
    const int64_t strip = design.params.strip;
    int64_t chunks = ceil_div(design.columns.bundle_inputs * design.in_size(), chunk_bytes);
    // An odd number of chunks is one pass, which ends in a half step.
    if (chunks > 7) chunks = round_up(chunks, 2);
    const Pass pass = pass_for(design, chunks);
    const int64_t padded_taps = round_up(row.taps, pass.taps);

    CostedPath path{};
    path.passes = design.windows.d.taps * (design.windows.h.taps / pass.rows) * (padded_taps / pass.taps) *
                  (chunks / pass.chunks);
    path.pass_steps = pass.steps();
    path.depth = path.passes * pass.rows * pass.taps * pass.chunks / 2.0;
    path.live_share = live_share(design, pass);
    path.has_zero_weights = padded_taps > row.taps;
    const bool unrolled =
        design.params.weights == in_registers ||
        (design.params.weights == in_shared && products_over(design, path.depth * path.live_share) <= 160);
    if (products_over(design, path.depth * path.live_share / (unrolled ? 1 : path.passes)) > 600)
      return std::nullopt;

    const int64_t common_step = std::gcd(row.step, row.spacing);
    const int64_t shared_fragments = std::max<int64_t>(pass.taps - row.step / common_step, 0) *
                                     std::max<int64_t>(strip - row.spacing / common_step, 0);
    const double fragments = static_cast<double>(pass.taps * strip - shared_fragments) / pass.taps;
    path.fragment_loads = fragments * path.passes * path.pass_steps;
    path.fragment_wavefronts = 4 * fragments * path.depth;
    path.fragment_registers = 8 + (shared_fragments > 0 ? 4 * strip : 4);

    ShiftedPatch layout{chunks, pass, unrolled, common_step};
    path.patch = design.patch();
    path.patch.w += (padded_taps - row.taps) * row.spacing;
    lay_out_patch(design, layout, path);
    choose_loads(design, layout, path);
    path.layout = layout;
    return path;
  }
};

}  // namespace
}  // namespace patch

std::unique_ptr<Variant> make_patch_shifted() { return std::make_unique<patch::Shifted>(); }

}  // namespace convtune
