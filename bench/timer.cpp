#include "bench/timer.h"

#include <fmt/core.h>

#include <algorithm>

#include <chrono>
#include "base/error.h"
#include "bench/cupti.h"
#include "bench/timer_args.h"
#include "device/compiler.h"
#include "device/cuda/driver.h"

namespace convtune {
namespace {

constexpr int64_t flush_multiple_of_l2 = 4;
// The driver's launch queue holds about a thousand entries, and a library may make dozens of launches a call.
constexpr std::size_t samples_per_batch = 24;
constexpr int64_t gate_patience_us = 20000;
constexpr int most_attempts = 3;

using Event = std::unique_ptr<CUevent_st, CUresult (*)(CUevent)>;

Event make_event() {
  CUevent event = nullptr;
  CUDA_CALL(cuEventCreate, &event, CU_EVENT_DEFAULT);
  return {event, CUDA_FUNCTION(cuEventDestroy)};
}

// Times by CUPTI, or by CUDA events while a profiler owns CUPTI.
class GpuTimer final : public Timer {
 public:
  GpuTimer(Device& device, Cache cache)
      : device_(device),
        flush_bytes_(cache == Cache::cold ? flush_multiple_of_l2 * device.info().l2_bytes : 0) {
    device.bind_thread();
    why_not_cupti_ = start_recording_activity();
    device.fill(flush_buffer_.get(), 0, flush_bytes_ + 16, stream_);
    void* flag = nullptr;
    CUDA_CALL(cuMemHostAlloc, &flag, sizeof(unsigned), CU_MEMHOSTALLOC_DEVICEMAP);
    gate_open_ = static_cast<unsigned*>(flag);
  }

  ~GpuTimer() override { CUDA_FUNCTION(cuMemFreeHost)(const_cast<unsigned*>(gate_open_)); }

  std::string name() const override { return why_not_cupti_ ? "events" : "cupti"; }

  std::string caveat() const override {
    if (!why_not_cupti_) return {};
    return fmt::format("{}, so times come from CUDA events, which add several microseconds to each",
                       *why_not_cupti_);
  }

  std::vector<std::vector<double>> sample(std::span<const Work> works, int rounds) override {
    // Every sample follows a run of the same work. Otherwise the instruction cache would hold more or less of
    // it by the company that it is timed in, which moves a 3 us kernel by 7%.
    const std::size_t runs = rounds + 1;
    std::vector<const Work*> order;
    for (const Work& work : works) order.insert(order.end(), runs, &work);
    std::vector<std::vector<double>> times(works.size());
    for (std::size_t first = 0; first < order.size(); first += samples_per_batch) {
      const auto batch = std::span(order).subspan(first, std::min(samples_per_batch, order.size() - first));
      const std::vector<double> spans = why_not_cupti_ ? time_by_events(batch) : time_by_cupti(batch);
      for (std::size_t i = 0; i < batch.size(); ++i) {
        if ((first + i) % runs != 0) times[(first + i) / runs].push_back(spans[i]);
      }
    }
    return times;
  }

  void load(const Work& work, int runs) override {
    for (int i = 0; i < runs; ++i) work(stream_);
  }

  double lower_bound_us(const Work& work) override {
    device_.synchronize(stream_);
    if (!why_not_cupti_) take_activity();
    work(stream_);
    device_.synchronize(stream_);
    const auto activities = why_not_cupti_ ? std::nullopt : take_activity();
    return activities ? busy_us(*activities) : 0;
  }

 private:
  using Batch = std::span<const Work* const>;

  // Queues a flush and then queue_work(i) for each sample behind the gate, opens it, and waits for the end.
  template <class QueueWork>
  void run_gated(std::size_t samples, QueueWork queue_work) {
    device_.synchronize(stream_);
    *gate_open_ = 0;
    const GateArgs gate{gate_open_, gate_patience_us * device_.info().clock_mhz};
    gate_kernel_.launch({}, &gate, stream_);

    auto* words = reinterpret_cast<unsigned*>(flush_buffer_.get());
    const StreamingArgs flush{words, words, flush_bytes_ / 16};
    const unsigned blocks = flush_bytes_ > 0 ? 8 * device_.info().sm_count : 1;
    for (std::size_t i = 0; i < samples; ++i) {
      flush_kernel_.launch({.grid = {blocks, 1, 1}, .block = {streaming_threads, 1, 1}}, &flush, stream_);
      queue_work(i);
    }
    *gate_open_ = 1;
    device_.synchronize(stream_);
  }

  std::vector<double> time_by_cupti(Batch batch) {
    for (int attempt = 0; attempt < most_attempts; ++attempt) {
      run_gated(batch.size(), [&](std::size_t i) { (*batch[i])(stream_); });
      auto activities = take_activity();
      const auto spans = activities ? spans_us(std::move(*activities)) : std::nullopt;
      if (spans && spans->size() == batch.size()) return *spans;
    }
    throw DeviceError(fmt::format("CUPTI gave incomplete records {} times running", most_attempts));
  }

  std::vector<double> time_by_events(Batch batch) {
    std::vector<std::pair<Event, Event>> events;
    while (events.size() < batch.size()) events.emplace_back(make_event(), make_event());
    run_gated(batch.size(), [&](std::size_t i) {
      CUDA_CALL(cuEventRecord, events[i].first.get(), static_cast<CUstream>(stream_));
      (*batch[i])(stream_);
      CUDA_CALL(cuEventRecord, events[i].second.get(), static_cast<CUstream>(stream_));
    });
    std::vector<double> spans;
    for (const auto& [start, end] : events) {
      float milliseconds = 0;
      CUDA_CALL(cuEventElapsedTime, &milliseconds, start.get(), end.get());
      spans.push_back(milliseconds * 1000.0);
    }
    return spans;
  }

  Device& device_;
  int64_t flush_bytes_;
  Stream stream_ = device_.stream();
  Buffer flush_buffer_ = device_.allocate(flush_bytes_ + 16);
  std::unique_ptr<Module> module_ = device_.load(timer_kernels(device_.info().architecture()));
  const Kernel& gate_kernel_ = module_->kernel("timer_gate");
  const Kernel& flush_kernel_ = module_->kernel("timer_flush");
  volatile unsigned* gate_open_ = nullptr;
  std::optional<std::string> why_not_cupti_;
};

class HostTimer final : public Timer {
 public:
  std::string name() const override { return "host"; }

  std::vector<std::vector<double>> sample(std::span<const Work> works, int rounds) override {
    std::vector<std::vector<double>> times(works.size());
    for (int round = 0; round < rounds; ++round) {
      for (std::size_t i = 0; i < works.size(); ++i) {
        const auto start = std::chrono::steady_clock::now();
        works[i](nullptr);
        times[i].push_back(
            std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count());
      }
    }
    return times;
  }

  double lower_bound_us(const Work& work) override {
    work(nullptr);
    return 0;  // a busy machine can stretch any one run
  }
};

}  // namespace

std::unique_ptr<Timer> make_timer(Device& device, Cache cache) {
  if (device.info().is_host()) return std::make_unique<HostTimer>();
  return std::make_unique<GpuTimer>(device, cache);
}

const FileSet& bench_kernel_files();

std::string timer_kernels(const std::string& architecture) {
  return compile(make_job({.path = "bench/timer.cu"}, bench_kernel_files(), architecture));
}

}  // namespace convtune
