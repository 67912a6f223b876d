// A loop whose index is a constant expression.
#pragma once

#include "device/kernel/portable.cuh"

namespace unrolled_detail {

template <int... indices>
struct Indices {};
template <int count, int... indices>
struct Count : Count<count - 1, count - 1, indices...> {};
template <int... indices>
struct Count<0, indices...> : Indices<indices...> {};

template <int... indices, class Body>
INLINE void call_for_each(Indices<indices...>, const Body& body) {
  (body.template operator()<indices>(), ...);
}

}  // namespace unrolled_detail

// Written `unrolled<4>([&]<int i>() {...})`. It suits inner loops.
// UNROLL compiles faster on outer ones, because the body is optimised once before it is copied.
template <int count, class Body>
INLINE void unrolled(const Body& body) {
  call_for_each(unrolled_detail::Count<count>{}, body);
}
