#include "bench/floor.h"

#include <fmt/core.h>

#include <algorithm>

#include "bench/stop_rule.h"
#include "bench/timer_args.h"

namespace convtune {
namespace {

double fastest_copy_us(int64_t bytes_moved, Device& device, Timer& timer) {
  const int64_t vectors = ceil_div(bytes_moved, 2 * 16);
  const Buffer source = device.allocate(vectors * 16), destination = device.allocate(vectors * 16);
  device.fill(source.get(), 0x5a, vectors * 16, device.stream());
  const StreamingArgs args{reinterpret_cast<const unsigned*>(source.get()),
                           reinterpret_cast<unsigned*>(destination.get()), vectors};

  const auto module = device.load(timer_kernels(device.info().architecture()));
  std::vector<Work> copies;
  for (const int per_thread : {1, 2, 4}) {
    const Kernel& kernel = module->kernel(fmt::format("floor_copy_{}", per_thread));
    const auto blocks = static_cast<unsigned>(ceil_div(vectors, streaming_threads * per_thread));
    copies.emplace_back([&kernel, &args, blocks](Stream stream) {
      kernel.launch({.grid = {blocks, 1, 1}, .block = {streaming_threads, 1, 1}}, &args, stream);
    });
    copies.back()(device.stream());
  }
  return std::ranges::min(time_until_stop(timer, copies, final_rule), {}, &Timing::median_us).median_us;
}

}  // namespace

double peak_flops(const DeviceInfo& gpu, Arithmetic arithmetic) {
  // Flops per SM and clock, dense, with f32 accumulation. Consumer cards get the rates of their workstation
  // siblings, which are the higher.
  const int generation = gpu.compute_capability;
  const double single = generation == 80 ? 128 : 256;
  const double half = generation == 80 ? 2048 : generation == 90 ? 4096 : generation / 10 == 10 ? 8192 : 1024;
  // An H200 sustains about 60 TFLOP/s in f32 and 800 in 16 bits, which are these shares of its nominal rates.
  constexpr double sustained_fma = 0.897, sustained_tensor = 0.747;
  // 8-bit products run at twice the rate of 16-bit ones. Ampere has none for e4m3.
  const bool is_doubled =
      is_8_bit(stored_as(arithmetic)) && (arithmetic != Arithmetic::e4m3 || generation >= 89);
  const double tensor = arithmetic == Arithmetic::tf32 ? half / 2 : is_doubled ? 2 * half : half;
  const double per_clock = arithmetic == Arithmetic::f32 ? single * sustained_fma : tensor * sustained_tensor;
  return per_clock * gpu.sm_count * gpu.clock_mhz * 1e6;
}

double measure_floor_us(const Problem& problem, Device& device, Timer& timer) {
  const double math_us = flops(problem) / peak_flops(device.info(), problem.arithmetic) * 1e6;
  return std::max(math_us, fastest_copy_us(compulsory_bytes(problem), device, timer));
}

}  // namespace convtune
