#include "runtime/layers/fp8_input.h"

#include <cmath>

#include "base/error.h"
#include "device/cuda/driver.h"
#include "runtime/layers/item_vectors.h"

namespace convtune::layers {
namespace {

constexpr int64_t scale_bytes = workspace_alignment, parts_bytes = most_input_parts * sizeof(Fp8InputPart);

Envelope envelope_of(const Activation& activation) {
  constexpr float deepest_dip = 0.375;  // hardswish's
  const float number = std::abs(activation.number);
  switch (activation.kind) {
    case Act::none: return {INFINITY, 1, INFINITY};
    case Act::relu: return {INFINITY, 0, 0};
    case Act::relu6: return {6, 0, 0};
    case Act::tanh: return {1, 1, 1};
    case Act::prelu: return {INFINITY, number, INFINITY};
    case Act::elu: return {INFINITY, number, number};
    case Act::silu:
    case Act::gelu:
    case Act::gelu_tanh:
    case Act::hardswish:
    case Act::mish: return {INFINITY, 1, deepest_dip};
    default: throw InputError("fp8 takes no sigmoid before the op, and no activation with a vector.");
  }
}

Fp8InputArgs search_for(const Problem& p, int64_t normed_values) {
  if (p.has_views() || p.c % 16 != 0)
    throw InputError("fp8 needs a dense input with a multiple of 16 channels.");
  const bool is_planar =
      p.input().layout == Layout::nchw && (p.has(StepKey::in_scale) || p.has(StepKey::in_shift));
  const int64_t items = p.varies_by_item() ? p.n : 1;
  return {.type = p.input().type,
          .elements = p.input_elements(),
          .channels = p.c,
          .is_planar = is_planar,
          .sheet_elements = p.in_pixels() * (is_planar ? 1 : p.c * (p.n / items)),
          .constants = items * p.c,
          .envelope = envelope_of(p.in_act()),
          .most_deviations = std::sqrt(static_cast<float>(normed_values))};
}

bool can_stream(const Problem& p) {
  return size_of(p.input().type) == 2 && p.input().layout != Layout::nchw && !p.has(StepKey::add) &&
         (p.in_act().kind == Act::none || p.in_act().kind == Act::silu);
}

Fp8StreamArgs stream_for(const Problem& p, const Fp8InputArgs& search, const ModulationArgs& vectors) {
  Fp8StreamArgs args{search};
  args.takes_silu = p.in_act().kind == Act::silu;
  args.item_stride = vectors.item_stride;
  if (vectors.moments == nullptr) return args;
  args.means = vectors.moments, args.variances = vectors.moments + vectors.items * vectors.groups;
  args.groups = vectors.groups, args.group_channels = p.c / vectors.groups, args.epsilon = vectors.epsilon;
  return args;
}

}  // namespace

Fp8Input::Fp8Input(Quantizer quantizer, int64_t normed_values)
    : quantizer_(std::move(quantizer)), search_(search_for(problem(), normed_values)) {
  if (takes_moments() && !can_stream(problem()))
    throw InputError("fp8 needs a tuned quantiser, except for 16-bit nhwc with SiLU or no activation.");
}

const Problem& Fp8Input::problem() const {
  const Handle* const tuned = std::get_if<Handle>(&quantizer_);
  return tuned != nullptr ? state_of(*tuned).problem() : std::get<Problem>(quantizer_);
}

int64_t Fp8Input::workspace_bytes() const {
  const Handle* const tuned = std::get_if<Handle>(&quantizer_);
  return tuned != nullptr ? static_cast<int64_t>(tuned->workspace_bytes()) : 0;
}

int64_t Fp8Input::bytes() const {
  return scale_bytes + parts_bytes + round_up(problem().output().span_bytes(), workspace_alignment);
}

void Fp8Input::make(const PackingMap& layer, const ModulationArgs& vectors,
                    PackedBatch::ScaleAndShift constants, std::byte* memory, Operands& operands,
                    Stream stream) const {
  const Problem& p = problem();
  auto* const scale = reinterpret_cast<float*>(memory);
  std::byte* const quantized = memory + scale_bytes + parts_bytes;
  const Handle::State& state = state_of(layer.handle());
  const ContextScope scope(state.device->context());
  Fp8InputArgs search = search_;
  search.input = operands.input;
  search.gains = vectors.scale, search.shifts = vectors.shift;
  search.norm_gains = constants.scale, search.norm_shifts = constants.shift;
  search.of_parts = reinterpret_cast<Fp8InputPart*>(memory + scale_bytes), search.scale = scale;
  if (const Handle* const tuned = std::get_if<Handle>(&quantizer_)) {
    layer.kernels().find_scale(search, state.overlap, stream);
    Operands own{.input = operands.input,
                 .output = quantized,
                 .workspace = operands.workspace,
                 .named = {{"y_scale", scale}}};
    bind_input_vectors(p, vectors, own);
    tuned->run(own, stream);
  } else {
    Fp8StreamArgs args = stream_for(p, search, vectors);
    args.quantized = quantized;
    layer.kernels().stream_input(args, state.overlap, stream);
  }
  operands.input = quantized;
  operands.named.push_back({"x_scale", scale});
}

}  // namespace convtune::layers
