#include "bench/timer.h"

#include <chrono>

#include "bench/gpu_timer.h"

namespace convtune {
namespace {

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
  return make_gpu_timer(device, cache);
}

}  // namespace convtune
