#include "model.h"

#include <cmath>
#include <random>
#include <sstream>

namespace fsrcnn {
namespace {

constexpr double prelu_slope = 0.1;

std::vector<float> random_values(int count, float limit, std::mt19937& random) {
  std::uniform_real_distribution<float> distribution(-limit, limit);
  std::vector<float> values(count);
  for (float& value : values) value = distribution(random);
  return values;
}

// The input position that a tap brings to an output position, or -1 if there is none.
int source_of(const Layer& layer, int position, int tap) {
  const int scaled = layer.upscale == 1 ? position - layer.pad + tap : position + layer.pad - tap;
  const bool inside = scaled >= 0 && scaled % layer.upscale == 0 && scaled / layer.upscale < image_size;
  return inside ? scaled / layer.upscale : -1;
}

float output_value(const Layer& layer, const float* image, int y, int x, int k) {
  double sum = layer.bias[k];
  for (int r = 0; r < layer.filter; ++r) {
    const int row = source_of(layer, y, r);
    if (row < 0) continue;
    for (int s = 0; s < layer.filter; ++s) {
      const int column = source_of(layer, x, s);
      if (column < 0) continue;
      for (int c = 0; c < layer.in_channels; ++c) {
        const int pair = layer.upscale == 1 ? k * layer.in_channels + c : c * layer.out_channels + k;
        sum += double{image[(row * image_size + column) * layer.in_channels + c]} *
               layer.weights[(pair * layer.filter + r) * layer.filter + s];
      }
    }
  }
  return static_cast<float>(layer.prelu && sum < 0 ? sum * prelu_slope : sum);
}

std::vector<float> run_layer(const Layer& layer, const std::vector<float>& input, int batch) {
  std::vector<float> output;
  output.reserve(layer.out_elements(batch));
  for (int n = 0; n < batch; ++n) {
    const float* image = &input[n * image_size * image_size * layer.in_channels];
    for (int y = 0; y < layer.out_size(); ++y) {
      for (int x = 0; x < layer.out_size(); ++x) {
        for (int k = 0; k < layer.out_channels; ++k) output.push_back(output_value(layer, image, y, x, k));
      }
    }
  }
  return output;
}

std::string input_keys(const Layer& layer, int batch) {
  std::ostringstream text;
  text << " n=" << batch << " c=" << layer.in_channels << " in=" << image_size << 'x' << image_size;
  return text.str();
}

}  // namespace

std::size_t Layer::out_elements(int batch) const {
  return static_cast<std::size_t>(batch) * out_size() * out_size() * out_channels;
}

std::string Layer::stage() const {
  std::ostringstream text;
  text << (upscale == 1 ? "conv" : "deconv") << " k=" << out_channels << " filter=" << filter
       << " stride=" << upscale << " pad=" << pad << " bias=1";
  if (prelu) text << " act=prelu:" << prelu_slope;
  return text.str();
}

std::string Layer::spec(int batch) const { return stage() + input_keys(*this, batch); }

std::string chain_spec(const std::vector<Layer>& model, int batch) {
  std::string text = "chain" + input_keys(model.front(), batch);
  for (const Layer& layer : model) text += " | " + layer.stage();
  return text;
}

std::vector<Layer> make_model() {
  // clang-format off
  std::vector<Layer> model{
      // name      in  out filter pad prelu upscale
      {"extract",   1, 56, 5,     2,  true},
      {"shrink",   56, 12, 1,     0,  true},
      {"map1",     12, 12, 3,     1,  false},
      {"map2",     12, 12, 3,     1,  false},
      {"map3",     12, 12, 3,     1,  false},
      {"map_last", 12, 12, 3,     1,  true},
      {"expand",   12, 56, 1,     0,  true},
      {"upsample", 56,  1, 9,     3,  false, 4}};
  // clang-format on
  std::mt19937 random(1);
  for (Layer& layer : model) {
    // This scale keeps activations near 1 from layer to layer.
    const int fan_in = layer.in_channels * layer.filter * layer.filter;
    layer.weights = random_values(fan_in * layer.out_channels, std::sqrt(4.0F / fan_in), random);
    layer.bias = random_values(layer.out_channels, 0.1F, random);
  }
  return model;
}

std::vector<float> make_images(int batch) {
  std::mt19937 random(2);
  return random_values(batch * image_size * image_size, 1, random);
}

std::vector<float> run_on_cpu(const std::vector<Layer>& model, std::vector<float> images, int batch) {
  for (const Layer& layer : model) images = run_layer(layer, images, batch);
  return images;
}

}  // namespace fsrcnn
