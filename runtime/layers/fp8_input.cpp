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
          .is_planar = is_planar,
          .sheet_elements = p.in_pixels() * (is_planar ? 1 : p.c * (p.n / items)),
          .envelope = envelope_of(p.in_act()),
          .most_deviations = std::sqrt(static_cast<float>(normed_values))};
}

}  // namespace

Fp8Input::Fp8Input(Handle quantizer, int64_t normed_values)
    : quantizer_(std::move(quantizer)), search_(search_for(problem(), normed_values)) {}

int64_t Fp8Input::bytes() const {
  return scale_bytes + parts_bytes + round_up(problem().output().span_bytes(), workspace_alignment);
}

void Fp8Input::make(const PackKernels& kernels, const ModulationArgs& vectors,
                    PackedBatch::ScaleAndShift constants, std::byte* memory, Operands& operands,
                    Stream stream) const {
  const Problem& p = problem();
  auto* const scale = reinterpret_cast<float*>(memory);
  std::byte* const quantized = memory + scale_bytes + parts_bytes;
  const Handle::State& state = state_of(quantizer_);
  const ContextScope scope(state.device->context());
  Fp8InputArgs search = search_;
  search.input = operands.input;
  search.vectors = vectors;
  search.norm_gains = constants.scale, search.norm_shifts = constants.shift;
  search.of_parts = reinterpret_cast<Fp8InputPart*>(memory + scale_bytes), search.scale = scale;
  kernels.find_scale(search, state.overlap, stream);
  Operands own{.input = operands.input,
               .output = quantized,
               .workspace = operands.workspace,
               .named = {{"y_scale", scale}}};
  bind_input_vectors(p, vectors, own);
  quantizer_.run(own, stream);
  operands.input = quantized;
  operands.named.push_back({"x_scale", scale});
}

}  // namespace convtune::layers
