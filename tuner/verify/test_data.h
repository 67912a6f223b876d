#pragma once

#include <climits>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "device/common/device.h"
#include "tuner/verify/chain_reference.h"
#include "tuner/verify/repetition.h"
#include "tuner/verify/test_passes.h"

namespace convtune {

// Memory with a guard band on either side.
struct Guarded {
  std::string_view name;
  std::byte* data;
  int64_t bytes;
};

// A layer's tensors on a device, one set that each pass fills anew, and the expectations of all passes.
// Where those would not fit, even for a Repetition, each comparison computes them afresh, a part at a time.
class TestData {
 public:
  // Throws OutOfMemory if the layer does not fit.
  TestData(Device& device, const Problem& layer, int most_rounds = INT_MAX);

  static double estimated_bytes(const Problem& layer, int64_t memory_bytes);
  static int64_t tensor_bytes(const Problem& layer);

  const std::vector<Pass>& passes() const { return passes_; }

  // Of the tensor with this name; null if the layer has none.
  std::byte* address_of(const std::string& name) const;

  // Fills the operands and their guard bands.
  void load(int pass);
  // Fills the output and its gaps with this byte. It poisons any second output, and the guard bands.
  void poison_output(unsigned char byte);
  // Frees the tensors until the next load().
  void release();

  // Judges the output, its gaps, the operands, and the guard bands of the tensors and of `buffers`.
  struct Comparison {
    int64_t wrong_outputs, wrong_nans, first_wrong;
    std::string damage;  // what was written that should not have been
  };
  Comparison compare(int pass, const Numerics& numerics, std::vector<Guarded> buffers);
  // Moments are judged by the output as it stands. Returns what is wrong, or nothing.
  std::string compare_second_output(int pass);
  Expectation expectation(int pass, int64_t offset);

  // Makes a pass anew if a kernel has written to its expectations, and returns whether one had.
  bool repair(int pass);

 private:
  struct Stored {
    Buffer memory;  // the expectations, then the plants
    int64_t bytes = 0;
    std::vector<std::span<const Plant>> plants;  // of each tensor that is read
    unsigned long long seal = 0;                 // of that memory
    std::optional<unsigned long long> checksum;  // of the operands
    std::vector<Expectation> bias_gradient;
  };
  using Bytes = std::span<const std::byte>;

  template <class Args>
  void launch(const char* kernel, int64_t elements, const Args& args);
  void allocate();
  std::span<const Tensor> operands() const {
    return {layer_.tensors.begin(), layer_.tensors.end() - (layer_.second_output() != nullptr ? 2 : 1)};
  }
  void fill(int pass, const Problem& size);

  void compute(int pass);
  // Of the tensors as they are now, which have this size.
  void expect(int pass, const Problem& size, int64_t first, int64_t count, std::byte* expected);
  // For the layer itself or one stage of a chain, without the outputs that are asked for.
  ReferenceArgs reference_args(const Problem& size, const BoundRules& rules, int stage) const;
  void expect_of_chain(int pass, int64_t first, int64_t count, Expectation* expected);
  std::vector<Expectation> expect_second_output(int pass);
  std::vector<Bytes> operand_bytes() const;
  void start_verdict(const std::vector<Bytes>& checked);

  unsigned long long checksum_of(const std::vector<Bytes>& ranges);

  Device& device_;
  Problem layer_;
  Repetition repetition_;
  std::vector<Pass> passes_;
  std::unique_ptr<Module> module_, reference_, reference_by_tiles_;
  std::optional<ChainReference> chain_reference_;
  std::map<std::string, Buffer> buffers_;  // of the tensors, by name
  unsigned char output_poison_ = poison_byte;
  Buffer verdict_;
  std::vector<Stored> stored_;
  Buffer part_;  // null if the expectations are stored
};

}  // namespace convtune
