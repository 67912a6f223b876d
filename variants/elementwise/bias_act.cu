// bias_act: the epilogue alone, as a flat pass over the tensor.
#include "variants/common/input.cuh"
#include "variants/elementwise/flat_pass.cuh"

struct Inputs {
  template <int N>
  static INLINE Vector<In, N> load(const KernelArgs& args, Index element, bool valid) {
    return load_input<N>(args, offset_of_input(extents_of(args), element), valid);
  }
};

KERNEL(bias_act, threads, 1) { flat_pass<Inputs>(args); }
