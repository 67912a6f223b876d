#pragma once

#include "plan/window.cuh"
#include "variants/common/layer.cuh"

INLINE convtune::Geometry geometry_of(const Extents& e) {
  return {layer::op,
          layer::layout,
          layer::out_layout,
          e.n,
          layer::c,
          layer::k,
          layer::groups,
          {e.in.d, e.in.h, e.in.w},
          {e.out.d, e.out.h, e.out.w},
          {layer::filter.d, layer::filter.h, layer::filter.w},
          {layer::stride.d, layer::stride.h, layer::stride.w},
          {layer::dilation.d, layer::dilation.h, layer::dilation.w},
          {layer::pad.d, layer::pad.h, layer::pad.w},
          layer::pad_mode};
}
