#include "runtime/aliasing.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <set>

#include "ops/spec.h"
#include "tests/support/random_problem.h"

namespace convtune::test {
namespace {

std::set<int64_t> bytes_of(const Tensor& tensor) {
  std::set<int64_t> bytes;
  for (int64_t i = 0; i < tensor.elements() * size_of(tensor.type); ++i)
    bytes.insert(tensor.offset_of(i / size_of(tensor.type)) * size_of(tensor.type) +
                 i % size_of(tensor.type));
  return bytes;
}

TEST(Aliasing, AgreesWithCountingEveryByte) {
  RandomProblems random(16, 0);
  const auto random_tensor = [&] {
    Tensor tensor{.type = random.between(0, 1) == 0 ? DType::f16 : DType::f32};
    for (int a = 0; a < 3; ++a)
      tensor.axes.push_back({Dim::h, random.between(1, 4), 4 * random.between(0, 12)});
    tensor.axes.push_back({Dim::channel, random.between(1, 3), 1});
    return tensor;
  };
  int interleaved = 0, shared = 0;
  for (int i = 0; i < 2000; ++i) {
    const Tensor first = random_tensor(), second = random_tensor();
    const int64_t distance = random.between(1 - second.span_bytes(), first.span_bytes() - 1);
    const std::set<int64_t> taken = bytes_of(first);
    const bool share =
        std::ranges::any_of(bytes_of(second), [&](int64_t at) { return taken.contains(at + distance); });
    ASSERT_EQ(may_alias(first, second, distance), share) << i;
    ++(share ? shared : interleaved);
  }
  EXPECT_GT(interleaved, 200);
  EXPECT_GT(shared, 200);
}

TEST(Aliasing, TellsLargeSlicesOfOneTensorApart) {
  const Problem block =
      parse_spec("conv n=64 c=64 k=32 in=224x224 dtype=f16 in_strides=96x1 out_strides=96x1");
  EXPECT_FALSE(may_alias(block.input(), block.output(), 2 * 64));
  EXPECT_TRUE(may_alias(block.input(), block.output(), 2 * 63));
  EXPECT_TRUE(may_alias(block.input(), block.output(), 2 * 65));
  // The left and the right half of each image.
  const Problem halves = parse_spec("conv n=64 c=8 k=8 in=512x256 in_strides=4096x8x1 out_strides=4096x8x1");
  EXPECT_FALSE(may_alias(halves.input(), halves.output(), 4 * 2048));
  EXPECT_TRUE(may_alias(halves.input(), halves.output(), 4 * 2040));
}

}  // namespace
}  // namespace convtune::test
