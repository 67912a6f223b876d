#include "tuner/verify/test_data.h"

#include <fmt/core.h>
#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>

#include "ops/convert.h"
#include "ops/spec.h"
#include "tests/support/host_reference.h"
#include "tests/support/on_each_device.h"
#include "tests/support/random_problem.h"
#include "tests/tuner/planted_variant.h"
#include "tuner/verify/verifier.h"

namespace convtune::test {
namespace {

// Another device, with little memory.
class SmallDevice final : public Device {
 public:
  SmallDevice(Device& real, int64_t memory_bytes) : real_(real), info_(real.info()) {
    info_.memory_bytes = memory_bytes;
  }

  Buffer allocate(int64_t bytes, int64_t guard_bytes) override {
    if (used_ + bytes > info_.memory_bytes) throw OutOfMemory("the small device is full");
    Buffer buffer = real_.allocate(bytes, guard_bytes);
    used_ += bytes;
    latest_ = buffer.get();
    return {buffer.release(), [this, bytes, free = buffer.get_deleter()](std::byte* data) {
              used_ -= bytes;
              free(data);
            }};
  }

  std::byte* latest_allocation() const { return latest_; }

  const DeviceInfo& info() const override { return info_; }
  void bind_thread() const override { real_.bind_thread(); }
  Stream stream() override { return real_.stream(); }
  void upload(void* to, std::string_view bytes, Stream stream) override { real_.upload(to, bytes, stream); }
  std::string download(const void* from, int64_t bytes, Stream stream) override {
    return real_.download(from, bytes, stream);
  }
  void fill(void* to, unsigned char byte, int64_t bytes, Stream stream) override {
    real_.fill(to, byte, bytes, stream);
  }
  void synchronize(Stream stream) override { real_.synchronize(stream); }
  std::unique_ptr<Module> load(std::string_view binary) override { return real_.load(binary); }

 private:
  Device& real_;
  DeviceInfo info_;
  int64_t used_ = 0;
  std::byte* latest_ = nullptr;
};

std::vector<double> in_pytorch_order(const Problem& p, const std::vector<double>& rsck) {
  std::vector<double> weights;
  if (!p.has_weights()) return weights;
  const auto shape = weight_shape(p);
  const auto strides = weight_strides(p, WeightLayout::rsck);
  const int64_t taps = as_written(p).taps();
  for (int64_t i = 0; i < std::ssize(rsck); ++i) {
    const int64_t filter = i / taps;
    weights.push_back(
        rsck[filter / shape[1] * strides[0] + filter % shape[1] * strides[1] + i % taps * strides[2]]);
  }
  return weights;
}

class Data : public OnEachDevice {
 protected:
  std::vector<Expectation> host_reference(const Problem& p, TestData& data, int pass) {
    data.load(pass);
    HostOperands operands;
    for (const Tensor& tensor : p.tensors) {
      const std::string bytes =
          device->download(data.address_of(tensor.name), tensor.span_bytes(), device->stream());
      operands[tensor.name] = decode(tensor.type, gathered(tensor, bytes));
    }
    operands["weights"] = in_pytorch_order(p, operands["weights"]);
    return reference(p, operands, data.passes()[pass].rules);
  }

  testing::AssertionResult agrees_with_the_host(const Problem& p, TestData& data, int pass) {
    const std::vector<Expectation> host = host_reference(p, data, pass);
    // Each is a download of its own.
    const int64_t step = device->info().is_host() ? 1 : 1 + std::ssize(host) / 64;
    for (int64_t i = 0; i < std::ssize(host); i += step) {
      const Expectation a = data.expectation(pass, i), b = host[i];
      const auto near = [](double x, double y, double within) {
        return x == y || (std::isnan(x) && std::isnan(y)) || std::fabs(x - y) <= within;
      };
      if (near(a.value, b.value, 1e-4 * b.tolerance) && near(a.tolerance, b.tolerance, 1e-4 * b.tolerance))
        continue;
      return testing::AssertionFailure()
             << fmt::format("'{}' on {}, at {}: {} within {}, but on the host {} within {}", to_spec(p),
                            data.passes()[pass].data, i, a.value, a.tolerance, b.value, b.tolerance);
    }
    return testing::AssertionSuccess();
  }
};

TEST_P(Data, ExpectsWhatTheHostReferenceDoes) {
  RandomProblems problems(4, 3e5);
  for (int i = 0; i < 150; ++i) {
    const Problem problem = problems.next();
    TestData data(*device, problem);
    ASSERT_TRUE(agrees_with_the_host(problem, data, i % static_cast<int>(data.passes().size())));
  }
}

TEST_P(Data, ExpectsTheSameOfWideLayers) {
  for (const char* spec :
       {"conv n=2 c=18 in=5x6 k=70 filter=3x2 pad=1 pad_mode=reflect add=1 in_act=silu",
        "deconv n=3 c=6 in=3x4x5 k=80 filter=3 stride=1x2x3 dilation=2 groups=2 layout=nchw",
        "conv n=2 c=17 in=6x5 upsample=2 k=33 filter=3 pad=1 dtype=f16 in_scale=item",
        "conv c=5 in=9x7 k=132 filter=3 shuffle=2 dtype=bf16 bias=1 residual=1"}) {
    const Problem problem = parse_spec(spec);
    TestData data(*device, problem);
    for (const int pass : {random_pass, ordinary_passes})
      ASSERT_TRUE(agrees_with_the_host(problem, data, pass));
  }
}

TEST_P(Data, ExpectsTheSameOfWeightGradients) {
  RandomProblems problems(8, 2e4);
  for (int i = 0; i < 16; ++i) {
    const Problem problem = problems.next_wgrad();
    TestData data(*device, problem);
    ASSERT_TRUE(agrees_with_the_host(problem, data, i % static_cast<int>(data.passes().size())));
  }
}

TEST_P(Data, ExpectsTheSameWhereItRepeats) {
  RandomProblems problems(5, 3e5);
  // Room for the tensors, but for few expectations.
  constexpr int64_t memory_bytes = 2 << 20, outputs_that_fit = memory_bytes / 32 / 8 / sizeof(Expectation);
  SmallDevice small(*device, memory_bytes);
  for (int repeating = 0; repeating < 100;) {
    const Problem problem = problems.next();
    const int64_t kept = Repetition(problem, outputs_that_fit).model().output_elements();
    if (kept == problem.output_elements() || kept > outputs_that_fit) continue;
    TestData data(small, problem);
    ASSERT_TRUE(agrees_with_the_host(problem, data, repeating++ % static_cast<int>(data.passes().size())));
  }
}

TEST_P(Data, ExpectsTheSameOfViews) {
  RandomProblems problems(6, 1e5);
  // With the less memory, many layers repeat, or have their expectations computed from the views themselves.
  SmallDevice small(*device, 1 << 20);
  for (int i = 0; i < 60; ++i) {
    const Problem problem = problems.with_views(problems.next(), i % 3 == 0);
    const bool fits = TestData::tensor_bytes(problem) < small.info().memory_bytes / 2;
    TestData data(i % 2 == 0 && fits ? small : *device, problem);
    ASSERT_TRUE(agrees_with_the_host(problem, data, i % static_cast<int>(data.passes().size())));
  }
}

TEST_P(Data, PlantsEachNonFiniteValueAndLeavesMostOutputsFinite) {
  for (const char* spec : {"conv n=2 c=16 in=24x24 k=16 groups=16 filter=7 pad=3 dtype=f16",
                           "conv c=8 in=7x7 k=8 filter=3 pad=1 layout=nchw"}) {
    const Problem problem = parse_spec(spec);
    TestData data(*device, problem);
    int64_t above = 0, below = 0, nans = 0, outputs = 0;
    for (int pass = 0; pass < std::ssize(data.passes()); ++pass) {
      if (data.passes()[pass].kind != Pass::Kind::non_finite) continue;
      for (const Expectation& expected : host_reference(problem, data, pass)) {
        above += expected.value == INFINITY ? 1 : 0;
        below += expected.value == -INFINITY ? 1 : 0;
        nans += std::isnan(expected.value) ? 1 : 0;
        ++outputs;
      }
    }
    EXPECT_GT(std::min({above, below, nans}), 0) << spec;
    EXPECT_LT(above + below + nans, outputs / 4) << spec;
  }
}

TEST_P(Data, RepairsExpectationsThatAStrayWriteHasSpoiled) {
  const Problem problem = parse_spec("conv c=4 in=5 k=3");
  SmallDevice small(*device, 1 << 20);
  TestData data(small, problem);
  const int last = static_cast<int>(data.passes().size()) - 1;
  EXPECT_FALSE(data.repair(last));
  small.fill(small.latest_allocation(), 0x40, 8, small.stream());
  EXPECT_FALSE(agrees_with_the_host(problem, data, last));
  EXPECT_TRUE(data.repair(last));
  EXPECT_TRUE(agrees_with_the_host(problem, data, last));
}

TEST_P(Data, LeavesRoomForALayerOfHalfTheMemory) {
  const FileSet files = planted_files();
  const Problem problem = parse_spec("conv n=2 c=1 in=60x60 k=16 act=relu");
  SmallDevice small(*device, 2 * compulsory_bytes(problem));
  const auto planted = [&](Fault fault) {
    Plan plan =
        PlantedVariant({}).plan({problem, small.info(), Sizing::generic}, PlantedVariant::config_of(fault));
    compile_modules(plan, files);
    return Executable(plan, problem, small, &files);
  };
  Verifier verifier(small, problem);
  const Executable right = planted(Fault::none);
  Findings findings = verifier.check(right);
  verifier.check_other_sizes(right, findings);
  EXPECT_EQ(findings.fault, std::nullopt);

  verifier.make_room();
  EXPECT_NO_THROW(small.allocate(compulsory_bytes(problem), 0));  // as the floor does
  EXPECT_NE(verifier.prepare(right).bindings.output, nullptr);
  EXPECT_THAT(verifier.find_fault(planted(Fault::dropped_term)).value_or(""),
              testing::HasSubstr("the first, at [1, 59, 59, 15]"));
}

TEST_P(Data, ChecksEveryOutputOfALayerThatCannotRepeat) {
  const FileSet files = planted_files();
  const Problem problem = parse_spec("conv c=2 in=3 k=4000 residual=1");
  SmallDevice small(*device, 2 * compulsory_bytes(problem));
  Verifier verifier(small, problem);
  const auto fault_of = [&](Fault fault) {
    Plan plan = PlantedVariant({}).plan({problem, small.info()}, PlantedVariant::config_of(fault));
    compile_modules(plan, files);
    return verifier.find_fault(Executable(plan, problem, small, &files)).value_or("nothing");
  };
  EXPECT_EQ(fault_of(Fault::none), "nothing");
  EXPECT_THAT(fault_of(Fault::dropped_term),
              testing::HasSubstr("1 of 12000 outputs are wrong on exact data; the first, at [0, 2, 3999]"));
}

TEST(EstimatedBytes, AreLittleMoreThanALargeLayersTensors) {
  const DeviceInfo card = typical_device_info(90);
  for (const char* spec : {"conv c=1 in=3200x3200 k=640 dtype=f16 layout=nchw",
                           "conv n=64 c=512 in=720x720 k=512 filter=3 pad=1 dtype=f16 act=silu",
                           "deconv c=64 in=40000000 k=64 filter=16 stride=8 pad=4 dtype=bf16",
                           "conv n=9000000 c=1024 in=1x1 k=1024 act=relu"}) {
    const Problem problem = parse_spec(spec);
    EXPECT_LT(Verifier::estimated_bytes(problem, card), compulsory_bytes(problem) + card.memory_bytes / 20)
        << spec;
  }
}

INSTANTIATE_ON_EACH_DEVICE(Data);

}  // namespace
}  // namespace convtune::test
