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
  LayerQueue(const std::vector<const Layer*>& layers, std::size_t gpus);

  // Null once every layer is finished. Until then it waits, since a GPU that fails gives its layers back.
  const Layer* take();
  // One to prepare while another is being tuned; null if that could leave another GPU with none.
  const Layer* take_ahead();
  void finish_one();

  // For a GPU that can go on no longer. If it was the last, returns the number of layers left untuned.
  std::size_t retire(const std::vector<const Layer*>& held);
  // From now on every take gives null.
  void close();

 private:
  const Layer* pop();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<const Layer*> waiting_;
  std::size_t unfinished_, gpus_;
  bool closed_ = false;
};

}  // namespace convtune
