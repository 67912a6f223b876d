// cuDNN's backend API with ownership and exceptions.
#pragma once

#include <cudnn_graph.h>

#include <memory>
#include <mutex>
#include <vector>

#include "base/integers.h"
#include "device/common/shared_library.h"
#include "device/cuda/capture.h"

namespace convtune::cudnn {

const SharedLibrary& library();

// Throws, with cuDNN's own explanation, unless the status is success. `action` completes "cuDNN cannot".
void check(cudnnStatus_t status, const char* action);

// Copies share one descriptor, which keeps alive those that it was given.
class Descriptor {
 public:
  using Attribute = cudnnBackendAttributeName_t;
  using Type = cudnnBackendAttributeType_t;

  explicit Descriptor(cudnnBackendDescriptorType_t type);
  cudnnBackendDescriptor_t get() const;

  Descriptor& set(Attribute attribute, Type type, int64_t count, const void* values);
  template <class T>
  Descriptor& set(Attribute attribute, Type type, const T& value) {
    return set(attribute, type, 1, &value);
  }
  Descriptor& set(Attribute attribute, int64_t value) { return set(attribute, CUDNN_TYPE_INT64, value); }
  Descriptor& set(Attribute attribute, const std::vector<int64_t>& values);
  Descriptor& set(Attribute attribute, const Descriptor& part) {
    return set(attribute, std::vector<Descriptor>{part});
  }
  Descriptor& set(Attribute attribute, const std::vector<Descriptor>& parts);

  Descriptor& finalize(const char* action);
  // False if cuDNN refuses what the descriptor asks for.
  bool try_finalize();

  template <class T>
  std::vector<T> values(Attribute attribute, Type type, int64_t most) const {
    std::vector<T> result(most);
    result.resize(read(attribute, type, most, result.data()));
    return result;
  }
  int64_t integer(Attribute attribute) const { return values<int64_t>(attribute, CUDNN_TYPE_INT64, 1).at(0); }
  // Without `most`, cuDNN is asked how many there are.
  std::vector<Descriptor> parts(Attribute attribute, cudnnBackendDescriptorType_t type,
                                int64_t most = -1) const;

 private:
  struct Owned;
  int64_t read(Attribute attribute, Type type, int64_t most, void* values) const;

  std::shared_ptr<Owned> owned_;
};

// The cuDNN handles of one context. A handle serves one thread at a time.
class Handles {
 public:
  // Goes back to the pool when it is dropped.
  using Loan = std::shared_ptr<cudnnContext>;

  Handles();
  // For building. Every borrower gets a handle of its own, so that engines compile in parallel.
  Loan borrow();
  // Threads take turns to enqueue: not every engine's execution plan is safe to share among them.
  void execute(const Descriptor& plan, const Descriptor& arguments, cudaStream_t stream);

 private:
  std::mutex pool_mutex_;
  std::vector<cudnnHandle_t> pool_;
  // Apart from the pool, so that a run never has to make a handle, which graph capture forbids.
  std::mutex runner_mutex_;
  cudnnHandle_t runner_;
  CaptureShield shield_;  // grouped engines fork onto streams that belong to the handle
};

}  // namespace convtune::cudnn

#define CUDNN_FUNCTION(name) CONVTUNE_SYMBOL(::convtune::cudnn::library(), name)
