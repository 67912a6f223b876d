#include "ops/geometry.h"

#include "ops/problem.h"

namespace convtune {

Geometry geometry_of(const Problem& p) {
  Geometry g{p.op, p.input().layout, p.output().layout, p.n, p.c, p.k, p.groups};
  for (int a = 0; a < 3; ++a) {
    const Axis& axis = p.axes[a];
    g.in[a] = axis.in, g.out[a] = axis.out, g.filter[a] = axis.filter;
    g.stride[a] = axis.stride, g.dilation[a] = axis.dilation, g.pad[a] = axis.pad;
  }
  return g;
}

}  // namespace convtune
