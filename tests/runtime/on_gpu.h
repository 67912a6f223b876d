#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <optional>

#include "device/cuda/driver.h"
#include "device/open_device.h"
#include "tests/runtime/stored_layers.h"

namespace convtune::testing_runtime {

// An empty database for the first GPU. Without one, the test is skipped.
class OnGpu : public ::testing::Test {
 protected:
  void SetUp() override {
    try {
      // Kept for the whole program: closing a GPU's context and opening it again is slow.
      static const Device* const kept = open_device("cuda").release();
      kept->bind_thread();
      stored.emplace("cuda");
    } catch (const InputError& error) {
      GTEST_SKIP() << error.what();
    }
  }

  std::optional<StoredLayers> stored;
};

class CapturedGraph {
 public:
  CapturedGraph(CUstream stream, const std::function<void()>& queue_work) : stream_(stream) {
    CUDA_CALL(cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
    EXPECT_NO_THROW(queue_work());
    CUDA_CALL(cuStreamEndCapture, stream, &graph_);
  }
  ~CapturedGraph() {
    if (replay_ != nullptr) CUDA_FUNCTION(cuGraphExecDestroy)(replay_);
    CUDA_FUNCTION(cuGraphDestroy)(graph_);
  }
  CapturedGraph(const CapturedGraph&) = delete;
  CapturedGraph& operator=(const CapturedGraph&) = delete;

  CUgraph get() const { return graph_; }

  // Instantiating is forbidden while any thread captures, so it waits until now.
  void launch() const {
    if (replay_ == nullptr) CUDA_CALL(cuGraphInstantiateWithFlags, &replay_, graph_, 0);
    CUDA_CALL(cuGraphLaunch, replay_, stream_);
  }

 private:
  CUstream stream_;
  CUgraph graph_ = nullptr;
  mutable CUgraphExec replay_ = nullptr;
};

}  // namespace convtune::testing_runtime
