#include "tuner/verify/verifier.h"

#include <fmt/core.h>

#include <cmath>

#include "base/print_stderr.h"
#include "base/text.h"
#include "ops/convert.h"
#include "ops/spec.h"
#include "tuner/candidates/candidate.h"
#include "tuner/verify/other_sizes.h"
#include "tuner/verify/test_data.h"

namespace convtune {
namespace {

// Where NaN can be right, outputs start as a finite value that is not: 61280 in f16, or else 1.3e36.
constexpr unsigned char finite_poison_byte = 0x7b;

// Shares of the device's memory: for one other size alone, and for those that a layer keeps.
constexpr double most_for_one_size = 0.75, most_for_kept_sizes = 1.0 / 16;

// The smallest size would take a hundred, to show what the layer's own size has shown.
constexpr int rounds_at_other_sizes = 2;

std::string coordinates_of(int64_t offset, const std::vector<int64_t>& shape) {
  std::vector<std::string> parts(shape.size());
  for (auto axis = shape.size(); axis-- > 0; offset /= shape[axis])
    parts[axis] = std::to_string(offset % shape[axis]);
  return "[" + join(parts, ", ") + "]";
}

void poison(Device& device, std::byte* data, int64_t bytes) {
  device.fill(data - guard_bytes, poison_byte, bytes + 2 * guard_bytes, device.stream());
}

void check_as(const Problem& size, Verifier& verifier, const Executable& executable, Findings& findings) {
  const Findings there = verifier.check(Executable(executable, size));
  const auto placed = [&](const std::string& text) {
    return fmt::format("as '{}', {}", to_spec(size), text);
  };
  if (there.fault) findings.fault = placed(*there.fault);
  findings.spreads_nan |= there.spreads_nan;
  if (!findings.flaw.empty() || there.flaw.empty()) return;
  findings.flaw = there.flaw;
  findings.evidence = placed(there.evidence);
}

}  // namespace

// What one pass showed.
struct Verifier::Run {
  std::string complaint;  // empty if nothing is wrong
  bool excusable = false;
  bool spreads_nan = false;
};

Verifier::Verifier(Device& device, const Problem& problem, int most_rounds)
    : device_(device), problem_(problem), data_(std::make_unique<TestData>(device, problem, most_rounds)) {}

Verifier::~Verifier() = default;

double Verifier::estimated_bytes(const Problem& problem, const DeviceInfo& device) {
  return TestData::estimated_bytes(problem, device.memory_bytes);
}

Verifier::Prepared Verifier::reserve(const Executable& executable) {
  return {device_.allocate(executable.plan().packed_weight_bytes, guard_bytes),
          device_.allocate(executable.workspace_bytes(), guard_bytes)};
}

void Verifier::pack(const Executable& executable, const Prepared& own, WeightLayout layout,
                    Stream stream) const {
  const auto pack_from = [&](const std::string& name, int stage) {
    executable.pack_weights({data_->address_of(name), problem_.weight_type(), layout},
                            own.packed_weights.get(), stream, stage);
  };
  if (!problem_.is_chain()) return pack_from("weights", 0);
  for (const Tensor& tensor : problem_.tensors) {
    if (tensor.like == Like::weights) pack_from(tensor.name, tensor.stage);
  }
}

void Verifier::bind(const Executable& executable, Prepared& own) {
  poison(device_, own.packed_weights.get(), executable.plan().packed_weight_bytes);
  poison(device_, own.workspace.get(), executable.workspace_bytes());
  pack(executable, own, WeightLayout::rsck, device_.stream());
  own.bindings = {.workspace = own.workspace.get()};
  for (const Tensor& tensor : problem_.tensors)
    own.bindings.bind(
        tensor, tensor.like == Like::weights ? own.packed_weights.get() : data_->address_of(tensor.name));
}

std::string Verifier::describe(int pass, int64_t wrong_outputs, int64_t first, const Numerics& numerics) {
  const Tensor& output = problem_.output();
  const int size = size_of(output.type);
  const std::string bytes = device_.download(data_->address_of(output.name) + output.offset_of(first) * size,
                                             size, device_.stream());
  const double actual = decode(output.type, bytes)[0];
  const Pass& data = data_->passes()[pass];
  std::string_view remark;
  if (data.kind == Pass::Kind::ordinary && std::isnan(actual))
    remark = " (never written, or made from memory that was not)";
  if (data.kind == Pass::Kind::non_finite && bytes == std::string(size, finite_poison_byte))
    remark = " (never written)";

  const Expectation expected = data_->expectation(pass, first);
  const auto text = [](double value) { return std::isnan(value) ? "nan" : fmt::format("{:.9g}", value); };
  return fmt::format(
      "{} of {} outputs are wrong on {}; the first, at {} in {} order, is {}{} but should be {}{}",
      wrong_outputs, output.elements(), data.data, coordinates_of(first, output.shape()),
      name_of(output.layout), text(actual), remark, text(expected.value),
      is_finite(expected.value)
          ? fmt::format(" within {:.2g}", tolerance_for(expected, numerics, output.type))
          : "");
}

Verifier::Run Verifier::run(const Executable& executable, int pass, Prepared& own,
                            const std::function<void()>& launch) {
  const Plan& plan = executable.plan();
  const Pass::Kind kind = data_->passes()[pass].kind;
  holds_random_data_ = false;
  data_->load(pass);
  data_->poison_output(kind == Pass::Kind::non_finite ? finite_poison_byte : poison_byte);
  bind(executable, own);
  launch();

  const auto compare = [&](const Numerics& numerics) {
    return data_->compare(pass, numerics,
                          {{"packed weights", own.packed_weights.get(), plan.packed_weight_bytes},
                           {"workspace", own.workspace.get(), executable.workspace_bytes()}});
  };
  const Numerics ordinary{.partial_roundoff = plan.numerics.partial_roundoff};
  const TestData::Comparison found = compare(ordinary);
  if (!found.damage.empty()) return {found.damage};
  holds_random_data_ = pass == random_pass;
  if (found.wrong_outputs == 0) return {data_->compare_second_output(pass)};

  Run result{describe(pass, found.wrong_outputs, found.first_wrong, ordinary)};
  result.spreads_nan = kind == Pass::Kind::non_finite && found.wrong_nans > 0;
  if (kind != Pass::Kind::ordinary) {
    const bool only_spreads = result.spreads_nan && found.wrong_nans == found.wrong_outputs;
    result.excusable = calls_library(plan) || (plan.spreads_nan && only_spreads);
  } else if (plan.numerics.normwise_error > 0) {
    const TestData::Comparison beyond = compare(plan.numerics);
    result.excusable = beyond.wrong_outputs == 0;
    if (!result.excusable)
      result.complaint = describe(pass, beyond.wrong_outputs, beyond.first_wrong, plan.numerics);
  }
  return result;
}

void Verifier::judge(const Executable& executable, int pass, Prepared& own, Findings& findings,
                     const std::function<void()>& first_launch) {
  const std::function<void()> launch = [&] { executable.run(own.bindings, device_.stream()); };
  Run result = run(executable, pass, own, first_launch ? first_launch : launch);
  // Any earlier kernel on the device may have spoiled the expectations, even one of another layer.
  if (!result.complaint.empty() && data_->repair(pass)) {
    result = run(executable, pass, own, launch);
    if (result.complaint.empty()) {
      print_stderr("warning: the test data of '{}' is made anew: an unknown kernel wrote to it.\n",
                   to_spec(problem_));
    }
  }
  if (result.complaint.empty()) return;
  findings.spreads_nan |= result.spreads_nan;
  if (!result.excusable) {
    findings.fault = result.complaint;
  } else if (findings.flaw.empty()) {
    findings.flaw = result.spreads_nan ? "an Inf or NaN makes NaN of outputs that should not be"
                                       : data_->passes()[pass].flaw;
    findings.evidence = result.complaint;
  }
}

void Verifier::check_ordinary_data(const Executable& executable, Findings& findings, const Screen& screen) {
  if (findings.fault) return;
  Prepared own = reserve(executable);
  bool deserving = true;
  const std::function<void()> screened = [&] {
    deserving = screen([&](Stream stream) { executable.run(own.bindings, stream); });
  };
  judge(executable, exact_pass, own, findings, screen ? screened : nullptr);
  if (!findings.fault && deserving) judge(executable, random_pass, own, findings);
}

void Verifier::check_extreme_data(const Executable& executable, Findings& findings) {
  if (findings.fault) return;
  Prepared own = reserve(executable);
  const bool library = calls_library(executable.plan());
  for (int pass = ordinary_passes; pass < std::ssize(data_->passes()) && !findings.fault; ++pass) {
    // Of a library that cannot win, all that is left to learn is whether it spreads NaN.
    const bool telling = data_->passes()[pass].kind == Pass::Kind::non_finite && !findings.spreads_nan;
    if (library && !findings.flaw.empty() && !telling) break;
    judge(executable, pass, own, findings);
  }
}

void Verifier::check_other_sizes(const Executable& executable, Findings& findings) {
  if (!executable.plan().size_generic) return;
  const DeviceInfo& info = device_.info();
  const auto fits = [&](const Problem& size) {
    return estimated_bytes(size, info) <= most_for_one_size * static_cast<double>(info.memory_bytes);
  };
  for (const Problem& size : other_sizes(executable.plan(), executable.problem(), fits)) {
    if (findings.fault) return;
    std::unique_ptr<Verifier>& kept = other_sizes_[to_spec(size)];
    if (!kept) {
      const double bytes = other_sizes_bytes_ + estimated_bytes(size, info);
      if (bytes > most_for_kept_sizes * static_cast<double>(info.memory_bytes)) {
        make_room();
        Verifier passing(device_, size, rounds_at_other_sizes);
        check_as(size, passing, executable, findings);
        continue;
      }
      kept = std::make_unique<Verifier>(device_, size, rounds_at_other_sizes);
      other_sizes_bytes_ = bytes;
    }
    check_as(size, *kept, executable, findings);
  }
}

Findings Verifier::check(const Executable& executable) {
  Findings findings;
  check_ordinary_data(executable, findings);
  check_extreme_data(executable, findings);
  return findings;
}

Verifier::Prepared Verifier::prepare(const Executable& executable) {
  if (!holds_random_data_) data_->load(random_pass);
  holds_random_data_ = true;
  Prepared own = reserve(executable);
  bind(executable, own);
  return own;
}

void Verifier::make_room() {
  if (TestData::tensor_bytes(problem_) <= device_.info().memory_bytes / 16) return;
  holds_random_data_ = false;
  data_->release();
}

}  // namespace convtune
