#include "runtime/packing/pack_kernels.h"

#include <algorithm>
#include <climits>

#include "runtime/precompiled/kernels.h"

namespace convtune {
namespace {

LaunchShape shape_of(int64_t blocks, bool overlaps) {
  return {.grid = {static_cast<unsigned>(blocks), 1, 1}, .block = {pack_threads, 1, 1}, .overlaps = overlaps};
}

// How many of the first jobs one argument holds.
template <class Args>
std::size_t fitting(std::span<const PackJob> jobs) {
  std::size_t count = 0;
  for (int steps = 0; count < std::min<std::size_t>(jobs.size(), Args::most_jobs); ++count) {
    steps += jobs[count].steps;
    if (steps > Args::most_steps) break;
  }
  return count;
}

template <class Args>
void launch_with(const Kernel& kernel, std::span<const PackJob> jobs, std::span<const VectorStep> steps,
                 bool overlaps, Stream stream) {
  Args args{};
  std::ranges::fill(args.first_block, UINT_MAX);
  unsigned blocks = 0, used_steps = 0;
  for (std::size_t i = 0; i < jobs.size(); ++i) {
    PackJob& job = args.jobs[i] = jobs[i];
    args.first_block[i] = blocks;
    blocks += ceil_div(job.channels, pack_threads) + ceil_div(job.tiles, pack_tiles_per_block(job.unit));
    std::ranges::copy(steps.subspan(job.first_step, job.steps), args.steps + used_steps);
    job.first_step = used_steps;
    used_steps += job.steps;
  }
  if (blocks > 0) kernel.launch(shape_of(blocks, overlaps), &args, stream);
}

}  // namespace

PackKernels::PackKernels(Device& device)
    : module_(device.load(runtime_kernel_binary(pack_batch_kernel_path, device.info()))),
      few_layers_(module_->kernel("pack_few_layers")),
      many_layers_(module_->kernel("pack_many_layers")),
      modulation_(module_->kernel("pack_modulation")),
      fp8_weights_(module_->kernel("pack_fp8_weights")),
      fp8_scale_(module_->kernel("pack_fp8_scale")),
      fp8_stream_(module_->kernel("pack_fp8_stream")),
      most_parts_(std::min(input_parts_per_sm * device.info().sm_count, most_input_parts)) {}

void PackKernels::launch(std::span<const PackJob> jobs, std::span<const VectorStep> steps, bool overlaps,
                         Stream stream) const {
  while (fitting<FewLayersArgs>(jobs) < jobs.size()) {
    const std::size_t count = fitting<ManyLayersArgs>(jobs);
    launch_with<ManyLayersArgs>(many_layers_, jobs.first(count), steps, overlaps, stream);
    jobs = jobs.subspan(count);
  }
  launch_with<FewLayersArgs>(few_layers_, jobs, steps, overlaps, stream);
}

void PackKernels::modulate(const ModulationArgs& args, bool overlaps, Stream stream) const {
  modulation_.launch(shape_of(ceil_div(args.items * args.channels, pack_threads), overlaps), &args, stream);
}

void PackKernels::quantize(std::span<const Fp8WeightsJob> jobs, bool overlaps, Stream stream) const {
  while (!jobs.empty()) {
    Fp8WeightsArgs args{};
    std::ranges::fill(args.first_block, UINT_MAX);
    unsigned blocks = 0;
    for (int i = 0; i < Fp8WeightsArgs::most_jobs && !jobs.empty(); ++i, jobs = jobs.subspan(1)) {
      args.jobs[i] = jobs.front();
      args.first_block[i] = blocks;
      blocks += ceil_div(jobs.front().out_channels, fp8_block_channels);
    }
    fp8_weights_.launch(shape_of(blocks, overlaps), &args, stream);
  }
}

void PackKernels::find_scale(const Fp8InputArgs& args, bool overlaps, Stream stream) const {
  constexpr int least_bytes = 128 * pack_threads;
  const int64_t parts = std::min(ceil_div(args.elements * size_of(args.type), least_bytes), most_parts_);
  fp8_scale_.launch(shape_of(parts, overlaps), &args, stream);
}

void PackKernels::stream_input(Fp8StreamArgs args, bool overlaps, Stream stream) const {
  const int64_t sheets = args.elements / args.sheet_elements, pixels = args.sheet_elements / args.channels;
  const int64_t pixel_vectors = args.channels / fp8_stream_width;
  const int64_t row_pixels =
      std::clamp<int64_t>(most_parts_ * pack_threads / (sheets * pixel_vectors), 1, pixels);
  args.row_vectors = row_pixels * pixel_vectors;
  args.last_row_vectors = pixels % row_pixels * pixel_vectors;
  args.whole_rows = static_cast<int>(pixels / row_pixels);
  args.strands = sheets * args.row_vectors;
  fp8_stream_.launch(shape_of(std::min<int64_t>(ceil_div(args.strands, pack_threads), most_parts_), overlaps),
                     &args, stream);
}

}  // namespace convtune
