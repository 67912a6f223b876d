#include "variants/chain/common/stage_list.h"
#include "variants/chain/common/work.h"
#include "variants/chain/tiled/design.h"

namespace convtune::chain {

double cycles_of_run(const Problem& chain, const ChainDesign& design, Run run, int64_t warps, double blocks) {
  constexpr double share_of_a_half_product = 0.7, instructions_for_vectors = 12;
  const bool is_f32 = chain.factor_type() == DType::f32;
  const StageDesign& head = design.stages[run.first];
  const double rows = real(head.rows), steps = real(head.depth_steps());
  const double input_rows =
      real(std::min(head.rows * head.h.taps, head.is_stacked ? head.h.inputs_under(head.rows) : head.rows));
  Job job{.instructions = 50 + 8 * rows + input_rows * steps * (is_f32 ? 13 : 1),
          .shared_cycles = input_rows * real(head.units()) * 2};
  for (int64_t s = run.first; s < run.end; ++s) {
    const StageDesign& d = design.stages[s];
    const double columns = real(d.column_tiles), fragments = real(d.depth_steps() * d.h.taps) * columns;
    const double of_a_sum = instructions_to_finish(chain.stages[s]) + (d.needs_watching ? 1 : 0) +
                            (s + 1 == design.count                   ? 3
                             : chain.stages[s + 1].has_plain_input() ? 0.5
                                                                     : 4.5);
    const double loads = d.holds_weights ? 0.3 : 1;  // of each fragment in a job
    const int64_t halves = d.units() * d.h.taps, whole_steps = halves / 2;
    job.instructions += fragments * (loads + (is_f32 ? 6 + 7 * rows : rows)) + 4 * rows * columns * of_a_sum;
    job.instructions += d.holds_weights ? 0 : instructions_for_vectors * columns;
    job.products +=
        (is_f32 ? 3 : 1) * rows * columns * (real(whole_steps) + real(halves % 2) * share_of_a_half_product);
    job.shared_cycles += 2 * loads * fragments + (s + 1 == run.end ? 2 * rows * columns : 0);
  }
  return cycles_of(job, head.jobs(), warps, blocks);
}

double estimated_us(const Target& target, const Params& params, const ChainDesign& design) {
  const Problem& chain = target.problem;
  const int64_t per_sm = ceil_div(chain.n * design.tiles_h * design.tiles_w, target.device.sm_count);
  const double waves = real(ceil_div(per_sm, params.blocks)), together = real(per_sm) / waves;
  const StageDesign& first = design.stages[0];
  const double staging = real(first.input_rows * first.pitch * first.chunks) / 128 *
                         ((design.copies_input ? 20 : 45) + (chain.stages[0].has_plain_input() ? 0 : 50));
  double of_a_wave = overlapped({together * staging, memory_latency_cycles / together + staging});
  for (const Run run : runs_of(design))
    of_a_wave += cycles_of_run(chain, design, run, params.threads / 32, together);
  // The weights share what the buffers leave of the SM's memory.
  const int64_t cache_bytes =
      target.device.shared_bytes_per_sm + (16 << 10) - params.blocks * shared_bytes_of(design);
  const double weight_cycles = real(design.weight_bytes) / bytes_per_cycle_of_one_sm *
                               (design.weight_bytes > cache_bytes ? real(per_sm) : 1);
  // Where many blocks run, its units overlap less than those of the other fused kernels.
  const double crowding = per_sm > 1 ? 1.35 : 1;
  return whole_us(target, weight_cycles + crowding * waves * of_a_wave);
}

}  // namespace convtune::chain
