// A 1x1 convolution in nhwc with one planted fault, chosen by config::fault. See planted_variant.h.
#include "variants/common/epilogue.cuh"
#include "variants/common/input.cuh"
#include "variants/common/weights.cuh"

enum Fault {
  none,
  dropped_term,
  unwritten_output,
  write_past_end,
  write_before_start,
  not_a_number,
  lost_precision,
  spoiled_input,
  wrong_at_size_one,
  crash,
  hang
};
constexpr Fault fault = static_cast<Fault>(config::fault);

KERNEL(planted, 32, 1) {
  const Extents e = extents_of(args);
  const Index outputs = e.n * e.out.volume() * layer::k, at = blockIdx.x * 32 + threadIdx.x;
  if (at >= outputs) return;
  const bool last = at == outputs - 1;

  float sum = 0;
  for (Index c = 0; c < layer::c; ++c) {
    if (fault == dropped_term && last && c == layer::c / 2) continue;
    sum += load_input<1>(args, at / layer::k * layer::c + c)[0] *
           load_global<1>(packed_weights_of<In>(args) + at % layer::k * layer::c + c)[0];
    if (fault == lost_precision) sum = to_float(from_float<Half>(sum));
  }
  if (fault == not_a_number && last) sum = __uint_as_float(0x7fc00000);
  if (fault == wrong_at_size_one && e.out.volume() == 1) sum += 1;
  if (fault != unwritten_output || !last) store_outputs<1>(args, at, &sum, Epilogue<1>(args, at % layer::k));
  if (!last) return;

  if (fault == write_past_end) output_of(args)[outputs] = from_float<Out>(0);
  if (fault == write_before_start) output_of(args)[-1] = from_float<Out>(0);
  if (fault == spoiled_input) const_cast<In*>(input_of(args))[0] = from_float<In>(100);
  if (fault == crash) *reinterpret_cast<volatile int*>(args.n * 8) = 0;
  while (fault == hang && *static_cast<const volatile u16*>(args.input) != 0x1234) {
  }
}

PACKING_KERNEL(planted_pack) {
  pack_weights<In>(args, layer::k * layer::c,
                   [&](UIndex i) { return source_weight(args, i / layer::c, i % layer::c, 0, 0, 0); });
}
