// The verifier must catch each mistake that is particular to 8-bit layers, when it is planted in our kernels.
#include <gmock/gmock.h>

#include "ops/spec.h"
#include "tests/support/on_each_device.h"
#include "tests/support/plans.h"
#include "tuner/verify/verifier.h"
#include "tuner/verify/verifier_kernels.h"

namespace convtune::test {
namespace {

constexpr auto requantized =
    "conv c=128 in=4x5 k=8 filter=3 pad=1 dtype=u8 weight_dtype=i8 x_scale=1 x_zero=1 w_scale=channel "
    "w_zero=channel y_scale=1 y_zero=1 bias=1";
constexpr auto bare = "conv c=256 in=3x3 k=4 filter=3 dtype=u8 out_dtype=i32";
constexpr auto on_load = "conv c=4 in=16x16 k=4 dtype=i8 in_dtype=f16 out_dtype=f32 x_scale=1 x_zero=1";
constexpr auto many_ties = "conv c=4 in=64x64 k=4 filter=7 dtype=i8 y_scale=1";
constexpr auto fp8 = "conv c=4 in=8x8 k=4 dtype=e4m3 x_scale=1 y_scale=1";

constexpr auto bytes = "device/kernel/byte_types.cuh", steps = "variants/common/quantized.cuh",
               sums = "variants/naive/naive_quantized.cu";

struct Fault {
  const char *name, *spec, *variant, *file, *right, *wrong;
};

using QuantizedFaults = OnEachDevice;

TEST_P(QuantizedFaults, AreCaught) {
  constexpr auto rounding = "nearest_integer(values[i]) + zero";
  constexpr auto division = "fmaf(value, high_, value * low_)";
  for (const auto& [name, spec, variant, file, right, wrong] : std::initializer_list<Fault>{
           {"one term of 1,152 is dropped", requantized, "naive", sums, "sum += (x",
            "if (tap != 4 || channel != 77) sum += (x"},
           {"the zero point is added first", requantized, "naive", bytes, rounding,
            "nearest_integer(values[i] + zero)"},
           {"ties of the output round up", requantized, "naive", bytes, rounding,
            "nearest_integer(values[i] + 1e-4f) + zero"},
           {"ties of the input round up", on_load, "naive", bytes, rounding,
            "nearest_integer(values[i] + 1e-5f) + zero"},
           {"the output wraps around", requantized, "naive", bytes, rounding,
            "(nearest_integer(values[i]) + zero) & 255"},
           {"the input stops at -127", on_load, "naive", bytes, rounding,
            "larger(nearest_integer(values[i]) + zero, -127)"},
           {"all channels take the first one's scale", requantized, "naive", steps, "(args, first_channel);",
            "(args, 0);"},
           {"all channels take the first one's zero point", requantized, "naive", sums,
            "w_zero>(args, at.channel)", "w_zero>(args, 0)"},
           {"the sum passes through f32", bare, "naive", sums, "static_cast<Sum>(sum)",
            "static_cast<Sum>(static_cast<float>(sum))"},
           {"NaN is lost", fp8, "naive", steps, division, "fminf(fmaf(value, high_, value * low_), 448)"},
           {"the output is multiplied by one reciprocal", many_ties, "naive", steps, division,
            "value * (high_ + low_)"},
           {"the padding is 0", requantized, "quantized.mma", steps, "(zero & 0xff) * 0x01010101u", "0"}}) {
    SCOPED_TRACE(name);
    FileSet files = builtin_kernel_files();
    std::string& text = files.at(file);
    ASSERT_THAT(text, testing::HasSubstr(right));
    text.replace(text.find(right), std::string_view(right).size(), wrong);
    const Target target{parse_spec(spec), device->info()};
    Plan plan = first_plan(variant, target);
    compile_modules(plan, files);
    const Executable executable(plan, target.problem, *device, &files);
    EXPECT_THAT(Verifier(*device, target.problem).find_fault(executable).value_or(""),
                testing::HasSubstr("outputs are wrong"));
  }
}

TEST_P(QuantizedFaults, AreAbsentUnlessPlanted) {
  for (const char* spec : {requantized, bare, on_load, many_ties, fp8}) {
    const Target target{parse_spec(spec), device->info()};
    expect_verified(*device, target, first_plan("naive", target));
  }
}

INSTANTIATE_ON_EACH_DEVICE(QuantizedFaults);

// The first converts e4m3 by hand, and the second by instructions.
TEST(QuantizedVerifier, CompilesForGpus) {
  for (const int architecture : {80, 90}) {
    const auto [tensors, reference, by_tiles] =
        compile_verifier(parse_spec(fp8), typical_device_info(architecture).architecture());
    for (const std::string& binary : {tensors, reference, by_tiles}) EXPECT_EQ(binary.substr(1, 3), "ELF");
  }
}

}  // namespace
}  // namespace convtune::test
