#pragma once

#include "variants/common/columns.cuh"
#include "variants/igemm/fragments.cuh"
#include "variants/igemm/stores.cuh"

constexpr bool planar_output = layer::out_layout == Layout::nchw;
constexpr Grid grid = FROM_HOST(Grid);
constexpr Triple<int> merged_phases{grid.d.merged_phases(), grid.h.merged_phases(), grid.w.merged_phases()};
using Column = ColumnOf<planar_output, merged_phases.d, merged_phases.h, merged_phases.w>;
constexpr Index group_columns = Column::count;
