#pragma once

#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "base/error.h"
#include "device/common/device.h"
#include "ops/config.h"
#include "ops/row_multiples.h"
#include "plan/plan.h"

namespace convtune {

// Whether batch size and extents are constants in the kernel, or arguments.
enum class Sizing { fixed, generic };

// What a variant is asked about.
struct Target {
  Problem problem;
  DeviceInfo device;
  Sizing sizing = Sizing::fixed;
  RowMultiples rows = {};      // for a size-generic Plan, which is guarded to such rows
  bool is_mirrored = false;    // the problem stands for a deconv: see Variant::as_seen()
  bool has_one_scale = false;  // its `scale` is one value for all channels: see the same

  // The clock of the cost models. They were fitted on an H200, whose 1980 MHz did 1750 cycles of their work.
  double cycles_per_us() const { return device.clock_mhz * 1750.0 / 1980; }

  // What the length of a row is known to be a multiple of.
  int64_t in_row_factor() const { return sizing == Sizing::fixed ? problem.w().in : rows.in; }
  int64_t out_row_factor() const {
    const Axis& row = problem.w();
    if (sizing == Sizing::fixed) return row.out;
    // Each further input of a deconv adds `stride` outputs.
    return std::lcm(rows.out, problem.is_transposed() && !rows.any_rest ? std::gcd(row.out, row.stride) : 1);
  }

  // Each is for the input or the output (`side`), together with the steps' operands that are like it.
  // The widest vector that their views allow in place of one of `width` elements, which suits dense tensors.
  int64_t vector_width(Like side, int64_t width) const;
  // Whether the axes from `outer` to `inner` can be counted as one, at every size that the Plan serves.
  bool is_contiguous(Like side, Dim outer, Dim inner) const;
};

class Support {
 public:
  static Support yes() { return Support({}); }
  static Support no(std::string reason) { return Support(std::move(reason)); }

  explicit operator bool() const { return reason_.empty(); }
  const std::string& reason() const { return reason_; }

 private:
  explicit Support(std::string reason) : reason_(std::move(reason)) {}
  std::string reason_;
};

// An estimate only orders trials, so a list's tail is cut far from the top, where no winner hides.
constexpr std::size_t most_configs = 2000;

struct ConfigList {
  std::vector<Config> configs;  // the most promising first
  // How many of the first ones a default search tries however slow the variant is: a baseline's engines.
  int essential = 1;
  // The cost model's time for each config, by which variants compare. Empty for a variant without one.
  std::vector<double> estimates_us;

  // Leaves only the configs that have these values.
  void keep_matching(const Config& wanted);
};

// Removes a key from a config and returns its value.
template <class T>
T take_value(Config& config, const std::string& key) {
  const auto found = config.find(key);
  if (found == config.end() || !std::holds_alternative<T>(found->second)) {
    throw BuildError("the config " + to_text(config) + " lacks a valid " + key);
  }
  return std::get<T>(config.extract(found).mapped());
}

// A family of kernels. It declares what it can do; the tuner does the driving.
class Variant {
 public:
  virtual ~Variant() = default;
  virtual std::string name() const = 0;
  virtual std::string summary() const = 0;  // one line
  Support supports(const Target& target) const;

  // For a supported target. `device` is open and bound to this thread, for variants that must ask a library.
  // It is null when compiling for a card that is absent; those variants then list nothing.
  virtual ConfigList configs(const Target& target, Device* device) const = 0;

  // For one of configs(). Touches no device and compiles nothing.
  virtual Plan plan(const Target& target, const Config& config) const = 0;

 protected:
  virtual Support supports_layer(const Target& target) const = 0;

  // What the shared load and store do not give a kernel. It is never asked about a layer that needs more.
  struct Extras {
    bool pad_modes = false;
    bool shuffled_vectors = false;  // with a value for each phase of a channel
    bool in_norm = false;
    bool moments = false;
    bool wgrad = false;
    bool chains = false;
  };
  virtual Extras extras() const { return {}; }

  // A deconv of stride 1, as most data gradients are, is a conv with mirrored weights. A variant that has
  // only kernels for conv can ask to be shown that.
  virtual bool sees_deconv_as_conv() const { return false; }
  // How much of a quantised layer its kernels take. Each includes those before it.
  enum class Bytes {
    none,
    // Any kernel of floats does: packing widens them exactly, and it is shown their w_scale as `scale`. It is
    // shown an 8-bit output as f32, which its plan() must follow with a quantising pass.
    weights,
    products_and_output,
    everything,  // w_zero too, and it is shown the layer as it is
  };
  virtual Bytes bytes() const { return Bytes::none; }

  Target as_seen(Target target) const;
};

}  // namespace convtune
