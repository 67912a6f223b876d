#pragma once

#include <climits>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "device/common/device.h"
#include "plan/execution/executable.h"

namespace convtune {

class TestData;

// What verification has found in a Plan so far.
struct Findings {
  std::optional<std::string> fault;  // what is wrong, with the first bad coordinates
  // Why it may be timed but not win. Only a library's Plan, or one that declares `spreads_nan`, can have one.
  std::string flaw;
  std::string evidence;  // of the flaw, like a fault
  bool spreads_nan = false;
};

// Verifies one layer's candidates on a device, and holds the tensors on which they are timed.
class Verifier {
 public:
  // Throws OutOfMemory if the layer does not fit. `most_rounds` limits the passes of one kind.
  Verifier(Device& device, const Problem& problem, int most_rounds = INT_MAX);
  ~Verifier();

  static double estimated_bytes(const Problem& problem, const DeviceInfo& device);

  // Makes the first run of a Plan by calling its argument. Returns whether the Plan deserves a second.
  using Screen = std::function<bool(const std::function<void(Stream)>&)>;

  // The three stages, in order. Each adds to the findings, and does nothing after a fault.
  void check_ordinary_data(const Executable& executable, Findings& findings, const Screen& screen = {});
  void check_extreme_data(const Executable& executable, Findings& findings);
  // All passes at other sizes, if the Plan is size-generic. It may call make_room().
  void check_other_sizes(const Executable& executable, Findings& findings);

  // The first two stages.
  Findings check(const Executable& executable);
  std::optional<std::string> find_fault(const Executable& executable) { return check(executable).fault; }

  // A candidate's own buffers, with the random weights packed, and the addresses to run it with. They serve
  // until the next check or make_room().
  struct Prepared {
    Buffer packed_weights;
    Buffer workspace;
    Bindings bindings;
  };
  Prepared prepare(const Executable& executable);
  // Queues the packing of those weights again, as if they were in this order.
  void pack(const Executable& executable, const Prepared& own, WeightLayout layout, Stream stream) const;

  // Frees a large layer's tensors until they are needed again.
  void make_room();

 private:
  struct Run;

  Prepared reserve(const Executable& executable);
  void bind(const Executable& executable, Prepared& own);
  Run run(const Executable& executable, int pass, Prepared& own, const std::function<void()>& launch);
  void judge(const Executable& executable, int pass, Prepared& own, Findings& findings,
             const std::function<void()>& first_launch = {});
  std::string describe(int pass, int64_t wrong_outputs, int64_t first, const Numerics& numerics);

  Device& device_;
  Problem problem_;
  std::unique_ptr<TestData> data_;
  bool holds_random_data_ = false;
  std::map<std::string, std::unique_ptr<Verifier>> other_sizes_;  // by spec
  double other_sizes_bytes_ = 0;
};

}  // namespace convtune
