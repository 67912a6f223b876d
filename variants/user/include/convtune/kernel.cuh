// The one header of a user's kernel. Its names are those of docs/own-kernel-reference.md.
#pragma once

#define CONVTUNE_KERNEL

#ifndef __CUDACC__
#include "device/kernel/host_shim.cuh"
extern "C" int printf(const char*, ...);  // NVRTC has it built in
#endif

#include "constants.h"
#include "ops/geometry.h"
#include "ops/steps.h"
#include "plan/kernel_args.h"

// The built-in kernels' headers declare their names globally. In here, neither those nor any that a later
// release adds can collide with a user's.
namespace convtune_private {

// They reopen convtune::host, which would otherwise hide the real one.
namespace convtune {
using namespace ::convtune;
#ifndef __CUDACC__
namespace host {
using namespace ::convtune::host;
}
#endif
}  // namespace convtune

#include "device/kernel/tensor_core.cuh"
#include "device/kernel/warp.cuh"
#include "variants/common/epilogue.cuh"
#include "variants/common/input.cuh"
#include "variants/common/weights.cuh"

}  // namespace convtune_private

namespace layer {
constexpr auto op = convtune_private::layer::op;
constexpr auto layout = convtune_private::layer::layout, out_layout = convtune_private::layer::out_layout;
constexpr bool size_generic = convtune_private::layer::size_generic;
constexpr int rank = convtune_private::layer::rank;
constexpr auto c = convtune_private::layer::c, k = convtune_private::layer::k,
               groups = convtune_private::layer::groups, taps = convtune_private::layer::taps;
constexpr auto c_per_group = convtune_private::layer::c_per_group,
               k_per_group = convtune_private::layer::k_per_group;
constexpr auto filter = convtune_private::layer::filter, stride = convtune_private::layer::stride,
               dilation = convtune_private::layer::dilation, pad = convtune_private::layer::pad;
// To a user's kernel, as in a spec, tf32 is a type like any other.
constexpr auto dtype = convtune_private::layer::arithmetic,
               out_dtype = convtune_private::layer::out_type == convtune_private::layer::in_type
                               ? dtype
                               : arithmetic_of(convtune_private::layer::out_type);
// For views. They are in here, where they cannot collide with a name of an existing kernel.
using convtune_private::InOffset, convtune_private::OutOffset, convtune_private::offset_in;
}  // namespace layer

using DType = convtune::Arithmetic;
using convtune_private::BFloat, convtune_private::Half, convtune_private::In, convtune_private::Out;
using convtune_private::ceil_div, convtune_private::inside, convtune_private::round_up;
using convtune_private::commit_copies, convtune_private::copy_async, convtune_private::wait_copies;
using convtune_private::Epilogue, convtune_private::load_residual, convtune_private::store_outputs;
using convtune_private::Extents, convtune_private::extents_of, convtune_private::take;
using convtune_private::from_float, convtune_private::to_float, convtune_private::to_tf32;
using convtune_private::i64, convtune_private::u32, convtune_private::u64;
using convtune_private::Index, convtune_private::UIndex, convtune_private::Vector;
using convtune_private::input_from, convtune_private::load_input, convtune_private::stage_input;
using convtune_private::input_of, convtune_private::output_of, convtune_private::packed_weights_of;
using convtune_private::input_strides, convtune_private::output_strides, convtune_private::Strides;
using convtune_private::KernelArgs, convtune::Layout, convtune::Op;
using convtune_private::load_global, convtune_private::store_global;
using convtune_private::load_matrices, convtune_private::mma;
using convtune_private::load_shared, convtune_private::shared_memory, convtune_private::store_shared;
using convtune_private::pack_weights, convtune_private::source_weight;
using convtune_private::shuffle, convtune_private::shuffle_xor, convtune_private::sum_across_lanes;

// A GPU would refuse the launch with "invalid argument", and the host device would not notice.
#undef KERNEL
#define KERNEL(name, threads, blocks_per_sm)                                         \
  static_assert((threads) >= convtune_private::block_threads,                        \
                "the declared block asks for more threads than KERNEL(...) allows"); \
  DEFINE_KERNEL(name, KernelArgs, threads, blocks_per_sm)
#undef PACKING_KERNEL
#define PACKING_KERNEL(name) DEFINE_KERNEL(name, KernelArgs, convtune_private::packing_threads, 1)

// NVRTC's own min and max cannot size an array, and would win over any overload.
#define min convtune_min
#define max convtune_max

template <class A, class B>
INLINE constexpr auto min(A a, B b) {
  if constexpr (convtune_private::is_same<decltype(a + b), float>) {
    if (!__builtin_is_constant_evaluated()) return fminf(a, b);
  }
  return convtune_private::smaller(a, b);
}

template <class A, class B>
INLINE constexpr auto max(A a, B b) {
  if constexpr (convtune_private::is_same<decltype(a + b), float>) {
    if (!__builtin_is_constant_evaluated()) return fmaxf(a, b);
  }
  return convtune_private::larger(a, b);
}
