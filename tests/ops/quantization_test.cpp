#include <gtest/gtest.h>

#include <cmath>

#include "ops/convert.h"
#include "ops/error_bound.h"
#include "ops/gradients.h"
#include "ops/spec.h"
#include "tests/support/random_problem.h"
#include "tests/support/refusal.h"

namespace convtune {
namespace {

using test::refuses;

Problem conv(const std::string& keys) { return parse_spec("conv c=4 in=8 k=4 " + keys); }

TEST(Quantization, RoundsToEvenBeforeTheZeroPointAndSaturates) {
  EXPECT_EQ(quantize_exactly(DType::u8, 0.5, 131), 131);
  EXPECT_EQ(quantize_exactly(DType::u8, 1.5, 131), 133);
  EXPECT_EQ(quantize_exactly(DType::i8, -2.5, 0), -2);
  EXPECT_EQ(quantize_exactly(DType::i8, -126, -3), -128);
  EXPECT_EQ(quantize_exactly(DType::u8, INFINITY, 7), 255);
  EXPECT_EQ(quantize_exactly(DType::u8, NAN, 7), 7);
  EXPECT_EQ(quantize_exactly(DType::e4m3, 17, 0), 16);
  EXPECT_EQ(quantize_exactly(DType::e4m3, 19, 0), 20);
  EXPECT_EQ(quantize_exactly(DType::e4m3, 0x3p-10, 0), 0x1p-8);
  EXPECT_EQ(quantize_exactly(DType::e4m3, -INFINITY, 0), -448);
  EXPECT_TRUE(std::isnan(quantize_exactly(DType::e4m3, NAN, 0)));
}

TEST(Quantization, EveryByteSurvivesItsValue) {
  EXPECT_EQ(decode(DType::e4m3, "\x01\x08\x38\x7e\xfe"), (std::vector<double>{0x1p-9, 0x1p-6, 1, 448, -448}));
  std::string bytes;
  for (int bits = 0; bits < 255; ++bits) bytes += static_cast<char>(bits);  // the last is a second NaN
  for (const DType type : {DType::i8, DType::u8, DType::e4m3})
    EXPECT_EQ(encode(type, decode(type, bytes)), bytes) << name_of(type);
}

TEST(Quantization, AllowsASecondValueOnlyBesideATie) {
  const auto accepts = [](double real, double actual) {
    return is_acceptable(actual, expect_quantized({real, 1e-6F, 0}, DType::i8, 3, 1), {}, DType::i8);
  };
  EXPECT_TRUE(accepts(7.5, 3) && accepts(7.5, 4));
  EXPECT_FALSE(accepts(7.5, 2) || accepts(7.5, 5));
  EXPECT_TRUE(accepts(7.501, 4));
  EXPECT_FALSE(accepts(7.501, 3));
}

TEST(QuantizedSpec, ReadsBackAsItself) {
  test::RandomProblems problems(1, 1e7);
  for (int i = 0; i < 300; ++i) {
    const Problem p = problems.next_quantized(i % 3 != 0);
    EXPECT_EQ(parse_spec(to_spec(p)), p) << to_spec(p);
  }
  EXPECT_EQ(conv("dtype=int8 in_dtype=s8 weight_dtype=I8 w_zero=0"), conv("dtype=i8"));
  EXPECT_EQ(conv("dtype=tf32 weight_dtype=f32"), conv("dtype=tf32"));
}

TEST(QuantizedSpec, NamesWhatIsWrong) {
  for (const auto& [keys, cause] : std::vector<std::pair<std::string, std::string>>{
           {"dtype=i8 weight_dtype=e4m3", "weight_dtype=e4m3 does not go with dtype=i8. Use i8 or u8"},
           {"dtype=e4m3 weight_dtype=u8", "weight_dtype=u8 does not go with dtype=e4m3"},
           {"dtype=f16 weight_dtype=f32", "weight_dtype=f32 does not go with dtype=f16"},
           {"dtype=f16 in_dtype=i8", "in_dtype=i8 does not go with dtype=f16"},
           {"dtype=u8 in_dtype=i8", "in_dtype=i8 does not go with dtype=u8"},
           {"dtype=i32", "unknown dtype 'i32'"},
           {"dtype=e4m3 out_dtype=i32", "needs integer products"},
           {"dtype=i8 out_dtype=i32 bias=1", "takes no bias"},
           {"dtype=i8 out_dtype=i32 x_scale=1", "takes no x_scale"},
           {"x_scale=1", "x_scale is for a tensor in i8, u8 or e4m3, but this layer has dtype=f32"},
           {"dtype=e4m3 w_zero=1",
            "w_zero is for a tensor in i8 or u8, but this layer has weight_dtype=e4m3"},
           {"dtype=i8 out_dtype=f16 y_scale=1", "has out_dtype=f16"},
           {"dtype=i8 y_scale=channel", "Write y_scale=1"},
           {"dtype=i8 x_scale=0.02", "give its values when the layer runs"},
           {"dtype=i8 residual=1", "not out_dtype=i8"},
           {"dtype=i8 in_act=relu", "such as in_act"},
           {"dtype=i8 upsample=2", "takes no upsample"},
           {"dtype=i8 moments=1", "takes no moments of an output that is no float"}}) {
    EXPECT_TRUE(refuses([&, &text = keys] { conv(text); }, cause)) << keys;
  }
  EXPECT_TRUE(refuses([] { parse_spec("bias_act c=4 in=8 dtype=i8"); }, "only conv and deconv"));
  EXPECT_TRUE(refuses([] { data_gradient(conv("dtype=i8")); }, "has no gradients"));
}

TEST(QuantizedSpec, RefusesASumThatCouldOverflow) {
  EXPECT_NO_THROW(parse_spec("conv c=33025 in=1 k=1 dtype=u8"));
  EXPECT_TRUE(refuses([] { parse_spec("conv c=33026 in=1 k=1 dtype=u8"); }, "the limit is 33025"));
  EXPECT_NO_THROW(parse_spec("conv c=131071 in=1 k=1 dtype=i8"));
  EXPECT_TRUE(refuses([] { parse_spec("conv c=131071 in=1 k=1 dtype=i8 x_zero=1"); }, "the limit is 65793"));
}

}  // namespace
}  // namespace convtune
