#include "tuner/layer_queue.h"

namespace convtune {

LayerQueue::LayerQueue(const std::vector<const Layer*>& layers, std::size_t gpus)
    : waiting_(layers.begin(), layers.end()), unfinished_(layers.size()), gpus_(gpus) {}

const Layer* LayerQueue::pop() {
  if (closed_ || waiting_.empty()) return nullptr;
  const Layer* layer = waiting_.front();
  waiting_.pop_front();
  return layer;
}

const Layer* LayerQueue::take() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return closed_ || unfinished_ == 0 || !waiting_.empty(); });
  return pop();
}

const Layer* LayerQueue::take_ahead() {
  const std::lock_guard lock(mutex_);
  return waiting_.size() >= gpus_ ? pop() : nullptr;
}

void LayerQueue::finish_one() {
  const std::lock_guard lock(mutex_);
  --unfinished_;
  changed_.notify_all();
}

std::size_t LayerQueue::retire(const std::vector<const Layer*>& held) {
  const std::lock_guard lock(mutex_);
  waiting_.insert(waiting_.begin(), held.begin(), held.end());
  changed_.notify_all();
  return --gpus_ == 0 ? unfinished_ : 0;
}

void LayerQueue::close() {
  const std::lock_guard lock(mutex_);
  closed_ = true;
  changed_.notify_all();
}

}  // namespace convtune
