// The faults of planted.cu. Kernel and tests share this file.
#pragma once

namespace convtune::test {

enum class Fault {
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
  hang,
  padding_zero,
  unwritten_nan,
  early_overflow,
  flushed_input,
  flushed_weight,
  flushed_product,
  flushed_subnormal,
  lost_addend,
  sum_in_half,
  halves_in_half,
  write_in_gap,
  read_in_gap,
  // These apply to `act` and to `in_act`.
  no_upper_clamp,
  no_lower_clamp,
  shortcut,
  clamped_argument,
  late_clamp,
  unsigned_slope,
  lost_nan
};

}  // namespace convtune::test
