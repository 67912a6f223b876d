// Published results for a matrix product followed by a reduce op. The figures are from InfiniTensor's tests
// of its Conv2dReduce and Conv2dReduceTranspose operators (Apache-2.0).
#pragma once

#include <string>
#include <vector>

namespace convtune::test {

struct GoldenCase {
  std::string spec;
  std::vector<double> input;  // [n=1, 4, 4, k=1, 3, 3]
  std::vector<double> bias;
  std::vector<double> expected;
};

// The product of [16 pixels, 3] and [3, 9 taps], which both hold ones or both hold 0, 1, 2, ...
inline std::vector<double> golden_product(bool counting) {
  constexpr int pixels = 16, channels = 3, taps = 9;
  std::vector<double> product;
  for (int pixel = 0; pixel < pixels; ++pixel) {
    for (int tap = 0; tap < taps; ++tap) {
      double sum = 0;
      for (int c = 0; c < channels; ++c) sum += counting ? (pixel * channels + c) * (c * taps + tap) : 1;
      product.push_back(sum);
    }
  }
  return product;
}

inline std::vector<GoldenCase> reduce_golden_cases() {
  const std::string forward = "conv_reduce n=1 in=4x4 k=1 filter=3 pad=1 bias=1";
  const std::string transposed = "deconv_reduce n=1 in=4x4 k=1 filter=3 stride=2 pad=1 bias=1";
  // clang-format off
  return {
      {forward, golden_product(false), {1},
       {13, 19, 19, 13,
        19, 28, 28, 19,
        19, 28, 28, 19,
        13, 19, 19, 13}},
      {forward, golden_product(true), {0},
       {1719,  2916,  3699, 2625,
        4077,  6480,  7533, 5166,
        6993, 10692, 11745, 7866,
        4869,  7344,  7965, 5271}},
      {transposed, golden_product(false), {1},
       {4,  7, 4,  7, 4,  7, 4,
        7, 13, 7, 13, 7, 13, 7,
        4,  7, 4,  7, 4,  7, 4,
        7, 13, 7, 13, 7, 13, 7,
        4,  7, 4,  7, 4,  7, 4,
        7, 13, 7, 13, 7, 13, 7,
        4,  7, 4,  7, 4,  7, 4}},
      {transposed, golden_product(true), {0},
       {  57,  222,  174,  456,  291,  690,  408,
         474, 1164,  708, 1632,  942, 2100, 1176,
         525, 1158,  642, 1392,  759, 1626,  876,
        1410, 3036, 1644, 3504, 1878, 3972, 2112,
         993, 2094, 1110, 2328, 1227, 2562, 1344,
        2346, 4908, 2580, 5376, 2814, 5844, 3048,
        1461, 3030, 1578, 3264, 1695, 3498, 1812}}};
  // clang-format on
}

}  // namespace convtune::test
