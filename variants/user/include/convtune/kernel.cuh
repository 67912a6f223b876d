// The one header of a user's kernel. docs/own-kernel-reference.md lists the names that stay as they are from
// release to release; whatever else it brings may change.
#pragma once

#include "device/kernel/tensor_core.cuh"
#include "device/kernel/warp.cuh"
#include "variants/common/epilogue.cuh"
#include "variants/common/input.cuh"
#include "variants/common/weights.cuh"

#ifndef __CUDACC__
// What NVRTC has built in, and kernels written for a GPU take for granted.
extern "C" int printf(const char*, ...);

template <class A, class B>
constexpr auto min(A a, B b) {
  return smaller(a, b);
}
template <class A, class B>
constexpr auto max(A a, B b) {
  return larger(a, b);
}
#endif
