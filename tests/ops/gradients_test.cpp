#include "ops/gradients.h"

#include <gtest/gtest.h>

#include <numeric>

#include "ops/spec.h"
#include "tests/support/host_reference.h"
#include "tests/support/random_problem.h"
#include "tests/support/refusal.h"

namespace convtune {
namespace {

double dot(const std::vector<double>& values, const std::vector<Expectation>& expected) {
  EXPECT_EQ(values.size(), expected.size());
  return std::inner_product(values.begin(), values.end(), expected.begin(), 0.0, std::plus(),
                            [](double value, const Expectation& each) { return value * each.value; });
}

// A convolution is linear in its input and in its weights, which defines both gradients.
TEST(Gradients, AreTheAdjointsOfTheLayer) {
  test::RandomProblems problems(11, 3e4);
  const auto draw = [&](int64_t count) {
    std::vector<double> values(count);
    for (double& value : values) value = static_cast<double>(problems.between(-3, 3));
    return values;
  };
  for (int tried = 0; tried < 100;) {
    Problem layer = problems.next();
    if (!layer.has_weights() || layer.is_written_as_conv() || layer.pad_mode != PadMode::zeros) continue;
    layer.before = layer.after = {};
    layer.arithmetic = Arithmetic::f32;
    layer.output().type = DType::f32;
    layer.input().layout = layer.output().layout = tried++ % 2 == 0 ? Layout::nchw : Layout::nhwc;
    layer = canonical(layer);
    const auto x = draw(layer.input_elements()), w = draw(layer.weight_elements()),
               dy = draw(layer.output_elements());
    const double loss = dot(dy, reference(layer, {{"input", x}, {"weights", w}}));
    EXPECT_EQ(dot(x, reference(data_gradient(layer), {{"input", dy}, {"weights", w}})), loss)
        << to_spec(layer);

    Problem wgrad = weight_gradient(layer);
    wgrad.output().layout = Layout::nchw;
    const bool swapped = layer.is_transposed();
    EXPECT_EQ(
        dot(w, reference(canonical(wgrad), {{"input", swapped ? dy : x}, {"gradient", swapped ? x : dy}})),
        loss)
        << to_spec(layer);
  }
}

TEST(Gradients, AreThoseOfTheOpAlone) {
  for (const auto& [layer, data, weights] :
       {std::tuple(
            "conv c=3 in=8 k=4 filter=3 stride=2 dtype=f16 out_dtype=f32 bias=1 act=relu in_strides=8x1",
            "deconv c=4 in=3 k=3 filter=3 stride=2 out_pad=1 dtype=f16",
            "wgrad c=3 in=8 k=4 filter=3 stride=2 dtype=f16 bias_from=gradient"),
        {"deconv c=4 in=3 k=2 filter=2 stride=2 layout=nchw bias=1",
         "conv c=2 in=6 k=4 filter=2 stride=2 layout=nchw",
         "wgrad c=2 in=6 k=4 filter=2 stride=2 layout=nchw bias_from=input"},
        {"conv c=2 in=4 upsample=2 k=3 filter=3 pad=1", "deconv c=3 in=8 k=2 filter=3 pad=1",
         "wgrad c=2 in=8 k=3 filter=3 pad=1"},
        {"conv c=2 in=4 k=6 shuffle=2", "deconv c=6 in=4 k=2", "wgrad c=2 in=4 k=6"},
        {"conv c=2 in=4 k=3 filter=3 pad=1 pad_mode=reflect", "deconv c=3 in=4 k=2 filter=3",
         "wgrad c=2 in=6 k=3 filter=3"}}) {
    EXPECT_EQ(to_spec(data_gradient(parse_spec(layer))), data);
    EXPECT_EQ(to_spec(weight_gradient(parse_spec(layer))), weights);
  }
}

TEST(Wgrad, GivesWeightsInTheOrderOfItsLayout) {
  using Shape = std::vector<int64_t>;
  const std::string layer = "wgrad n=2 c=6 in=9x8 k=4 filter=2x5 groups=2";
  EXPECT_EQ(output_shape(parse_spec(layer)), (Shape{4, 2, 5, 3}));
  EXPECT_EQ(output_shape(parse_spec(layer + " out_layout=nchw")), (Shape{4, 3, 2, 5}));
  EXPECT_EQ(parse_spec(layer + " out_layout=nchw").find("gradient")->shape(), (Shape{2, 8, 4, 4}));
  EXPECT_EQ(parse_spec(layer + " bias_from=input").find("bias_gradient")->shape(), Shape{6});
  EXPECT_EQ(to_spec(parse_spec("wgrad c=2 in=4 k=3 out_layout=nchw")), "wgrad c=2 in=4 k=3");
}

TEST(Wgrad, BadInputNamesItsCause) {
  for (const auto& [spec, cause] : {std::pair("wgrad c=2 in=4 k=3 bias=1", "write bias_from=gradient"),
                                    {"wgrad c=2 in=4 k=3 in_act=relu", "takes no step, such as in_act"},
                                    {"wgrad c=2 in=4 k=3 in_strides=4x1", "takes no views"},
                                    {"wgrad c=2 in=4 k=3 layout=gnhwc", "takes no gnhwc"},
                                    {"wgrad c=2 in=4 k=3 bias_from=1", "Use one of: none, gradient, input"},
                                    {"conv c=2 in=4 k=3 bias_from=input", "bias_from is for wgrad"}}) {
    EXPECT_TRUE(test::refuses([spec = spec] { parse_spec(spec); }, cause));
  }
}

}  // namespace
}  // namespace convtune
