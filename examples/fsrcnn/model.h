// FSRCNN (Dong, Loy and Tang, 2016) for 4x super-resolution, with random weights, on the CPU.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

namespace fsrcnn {

constexpr int image_size = 32;

// Square images and filters, channels last.
struct Layer {
  std::string name;
  int in_channels;
  int out_channels;
  int filter;
  int pad;
  bool prelu;
  int upscale = 1;             // above 1, the stride of a transposed convolution
  std::vector<float> weights;  // in PyTorch's order
  std::vector<float> bias;

  int out_size() const { return (image_size - 1) * upscale + filter - 2 * pad; }
  std::size_t out_elements(int batch) const;
  std::string stage() const;  // its spec without the keys of its input
  std::string spec(int batch) const;
};

std::vector<Layer> make_model();
std::string chain_spec(const std::vector<Layer>& model, int batch);
std::vector<float> make_images(int batch);
std::vector<float> run_on_cpu(const std::vector<Layer>& model, std::vector<float> images, int batch);

}  // namespace fsrcnn
