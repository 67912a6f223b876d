#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <vector>

#include "ops/workload.h"

namespace convtune {

// The layers that the GPUs of one model have yet to tune. Each device calls it from a thread of its own, and
// counts as a GPU.
class LayerQueue {
 public:
  LayerQueue(const std::vector<const Layer*>& layers, std::size_t gpus)
      : waiting_(layers.begin(), layers.end()), unfinished_(layers.size()), gpus_(gpus) {}

  // Null once every layer is finished. Until then it waits, since a GPU that fails gives its layers back.
  const Layer* take() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return closed_ || unfinished_ == 0 || !waiting_.empty(); });
    return pop();
  }
  // One to prepare while another is being tuned; null if that could leave another GPU with none.
  const Layer* take_ahead() {
    const std::lock_guard lock(mutex_);
    return waiting_.size() >= gpus_ ? pop() : nullptr;
  }
  void finish_one() {
    const std::lock_guard lock(mutex_);
    --unfinished_;
    changed_.notify_all();
  }

  // For a GPU that can go on no longer. If it was the last, returns the number of layers left untuned.
  std::size_t retire(const std::vector<const Layer*>& held) {
    const std::lock_guard lock(mutex_);
    waiting_.insert(waiting_.begin(), held.begin(), held.end());
    changed_.notify_all();
    return --gpus_ == 0 ? unfinished_ : 0;
  }
  // From now on every take gives null.
  void close() {
    const std::lock_guard lock(mutex_);
    closed_ = true;
    changed_.notify_all();
  }

 private:
  const Layer* pop() {
    if (closed_ || waiting_.empty()) return nullptr;
    const Layer* layer = waiting_.front();
    waiting_.pop_front();
    return layer;
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<const Layer*> waiting_;
  std::size_t unfinished_, gpus_;
  bool closed_ = false;
};

}  // namespace convtune
