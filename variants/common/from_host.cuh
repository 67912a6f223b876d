// Structs that a variant's description fills in and its kernel reads as constants, so that the two agree on
// a tile's geometry by construction. Such a struct lies in a header that both include. It is an aggregate of
// Int, Flag, Triple and other such structs; see PlanBuilder::use_kernel_file().
#pragma once

#ifdef CONVTUNE_KERNEL
#include "constants.h"

// The host's value of a struct, whose name must be visible without its namespace.
#define FROM_HOST(Type) (convtune::Whole<Type>{FIELDS_OF_##Type, convtune::End{}}.value)
#else
#include <cstdint>
#endif

namespace convtune {

#ifdef CONVTUNE_KERNEL
// A value that does not fit is a compiler error.
using Int = int;
using Wide = long long;
using Flag = bool;

// Does not compile with too few fields, or too many.
struct End {};
template <class T>
struct Whole {
  T value;
  End end;
};
#else
// The host also works out configs that turn out to be far too large.
using Int = std::int64_t;
using Wide = std::int64_t;
using Flag = std::int64_t;
#endif

// Depth, height, width. A layer of lower rank has extent 1 and filter 1 on its leading axes.
template <class T>
struct Triple {
  T d, h, w;

  constexpr T volume() const { return d * h * w; }
  constexpr const T& operator[](int axis) const { return axis == 0 ? d : axis == 1 ? h : w; }
  constexpr T& operator[](int axis) { return axis == 0 ? d : axis == 1 ? h : w; }
};

}  // namespace convtune
