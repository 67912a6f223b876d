#pragma once

#include <chrono>
#include <mutex>
#include <string>

namespace convtune {

// A sweep's progress on standard error: a bar with an estimate on a terminal, and a line for each layer in a
// log. Safe from several threads.
class Progress {
 public:
  explicit Progress(int layers);
  ~Progress();
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;

  void count_trial(const std::string& layer);
  // Layers that needed no measuring do not enter the estimate.
  void finish_layer(const std::string& layer, const std::string& result, bool measured);
  void warn(const std::string& layer, const std::string& message);

 private:
  using Clock = std::chrono::steady_clock;

  std::string estimate() const;
  void erase_bar() const;
  void draw_bar();

  std::mutex mutex_;
  bool on_terminal_;
  int layers_, finished_ = 0, measured_ = 0, trials_ = 0;
  std::string current_;
  Clock::time_point start_ = Clock::now(), last_finish_, last_draw_;
};

}  // namespace convtune
