#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "convtune/error.h"

// A `stream` is a cudaStream_t or CUstream; the host device ignores it. All addresses are the device's.
namespace convtune {
inline namespace v2 {

// Which kernel a handle runs, and why.
struct Choice {
  enum class Match {
    winner,      // the fastest tuned for this layer on this GPU model, within the caller's restrictions
    runner_up,   // tuned for this layer on this GPU model, but a faster one is unusable or retired
    other_size,  // the size-generic kernel of the nearest layer that differs only in batch size or extents
    other_gpu,   // tuned on another model of this architecture, for this size or another
    heuristic,   // nothing tuned can run it: cuDNN's own first choice among its precompiled engines
  };

  Match match = Match::winner;
  bool verified = false;  // the tuner checked it on this GPU model; false for `other_gpu` and `heuristic`
  std::string variant;    // "reduce.tiled"
  std::string config;     // "rows=4,threads=128"
  // The layer and the GPU model that it was tuned for, and its time there. Empty for `heuristic`.
  std::string tuned_spec;
  std::string tuned_gpu;
  double tuned_time_us = 0;
  std::string reason;                // `match` as a sentence
  std::vector<std::string> skipped;  // the candidates passed over before it, each with the cause
};

// A layer's weights as the caller holds them, on the device.
struct Weights {
  // Any of the first three serves weights of floats. 8-bit weights are given in the layer's own type.
  enum class Type { f32, f16, bf16, i8, u8, e4m3 };
  // How weights with PyTorch's shape [a, b, filter...] lie in memory.
  enum class Layout {
    kcrs,  // [a, b, filter...]
    krsc,  // [a, filter..., b]
    rsck,  // [filter..., b, a]
  };

  const void* data = nullptr;
  Type type = Type::f32;
  Layout layout = Layout::kcrs;
};

// Weights in the order and type that one kernel reads. Their address never changes.
class PackedWeights {
 public:
  PackedWeights();
  PackedWeights(PackedWeights&&) noexcept;
  PackedWeights& operator=(PackedWeights&&) noexcept;
  ~PackedWeights();

  // Packs new values in place, so that captured graphs stay valid. It only queues work on the stream.
  void refill(const Weights& weights, void* stream);
  void refill_stages(const std::vector<Weights>& stages, void* stream);  // of a chain

 private:
  friend class Handle;
  struct State;
  std::unique_ptr<State> state_;
};

// Scratch memory, aligned to 256 bytes. Runs on one stream can share it; runs that may overlap cannot.
class Workspace {
 public:
  Workspace() = default;
  // The caller's own memory, which stays the caller's.
  Workspace(void* data, std::size_t bytes) : data_(data), bytes_(bytes) {}

  void* data() const { return data_; }
  std::size_t bytes() const { return bytes_; }

 private:
  friend class Handle;
  void* data_ = nullptr;
  std::size_t bytes_ = 0;
  std::shared_ptr<void> owner_;
};

struct NamedOperand {
  std::string_view name;
  const void* data = nullptr;
};

// What one run reads and writes. Give exactly those that the layer's spec names.
struct Operands {
  const void* input = nullptr;
  const void* add = nullptr;
  const PackedWeights* weights = nullptr;
  const float* scale = nullptr;
  const float* bias = nullptr;
  const void* residual = nullptr;
  const float* slopes = nullptr;
  void* output = nullptr;
  const Workspace* workspace = nullptr;  // may stay null if Handle::workspace_bytes() is 0
  // Any tensor but the weights, by its name in docs/layer-spec.md: the way to give those that have no field.
  std::vector<NamedOperand> named{};
};

// One layer, ready to run. Cheap to copy, safe from any number of threads, and valid after its Dispatcher is
// gone. Keep it until the work that it queued has ended, and for as long as a graph that captured it.
class Handle {
 public:
  struct State;
  explicit Handle(std::shared_ptr<const State> state) : state_(std::move(state)) {}

  const std::string& spec() const;  // canonical
  const Choice& choice() const;
  // Activations in the memory order of their layout; weights in PyTorch's order, empty if there are none and
  // for a chain.
  std::vector<std::int64_t> input_shape() const;
  std::vector<std::int64_t> weight_shape() const;
  std::vector<std::int64_t> output_shape() const;

  std::size_t workspace_bytes() const;
  // A workspace of that size, which frees its memory with its last copy.
  Workspace allocate_workspace() const;

  // Allocates, and queues the packing on the stream. `weights` must last until that has run.
  PackedWeights pack(const Weights& weights, void* stream) const;
  // The same for a chain, with the weights of each stage in turn.
  PackedWeights pack_stages(const std::vector<Weights>& stages, void* stream) const;
  // True for weights that it packed, and for those of handles that share its size-generic kernel.
  bool accepts(const PackedWeights& weights) const;

  // Queues the layer on the stream; it can be captured in a CUDA graph. A kernel of ours takes no allocation,
  // lock or wait, whereas threads take turns to call cuDNN.
  // Throws InputError, and queues nothing, if an operand is missing, superfluous or misaligned.
  void run(const Operands& operands, void* stream) const;

 private:
  friend const State& state_of(const Handle& handle) { return *handle.state_; }
  std::shared_ptr<const State> state_;
};

}  // namespace v2
}  // namespace convtune
