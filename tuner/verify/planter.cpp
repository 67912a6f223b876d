#include "tuner/verify/planter.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace convtune {
namespace {

// Few enough that most tiles of a large layer hold one at most, so that a kernel must notice each.
constexpr int64_t most_plants = 192;
// Of so many outputs, about one reads a plant.
constexpr int64_t outputs_per_hit = 6;

std::vector<Plant> in_order(std::vector<Plant> plants) {
  std::ranges::stable_sort(plants, {}, &Plant::offset);
  return plants;
}

}  // namespace

Planter::Planter(const Problem& layer)
    : layer_(layer),
      extents_{layer.n,
               layer.d().in,
               layer.h().in,
               layer.w().in,
               layer.is_reduce() ? layer.c : layer.groups,
               layer.is_reduce() ? layer.taps() : layer.c_per_group()},
      count_(std::clamp<int64_t>(layer.input_elements() / terms_per_output(layer) / outputs_per_hit, 1,
                                 most_plants)) {}

// First the middle, then both ends of the tensor, which a clamped index reads in place of padding.
Planter::Place Planter::next_place() {
  const int64_t number = places_++;
  Place place{};
  for (std::size_t a = 0; a < place.size(); ++a) {
    const int64_t last = extents_[a] - 1;
    const std::array<int64_t, 3> marked{last / 2, 0, last};
    const int64_t choice = number < 3 ? number : 1 + below(6);
    place[a] = choice < 3 ? marked[choice] : below(extents_[a]);
  }
  return place;
}

int64_t Planter::offset_of(const Place& place) const {
  using Order = std::array<int, 6>;
  const Layout layout = layer_.is_reduce() ? Layout::nhwc : layer_.input().layout;
  const Order slowest_first = layout == Layout::nhwc   ? Order{0, 1, 2, 3, 4, 5}
                              : layout == Layout::nchw ? Order{0, 4, 5, 1, 2, 3}
                                                       : Order{4, 0, 1, 2, 3, 5};
  int64_t offset = 0;
  for (const int a : slowest_first) offset = offset * extents_[a] + place[a];
  return offset;
}

std::vector<Plant> Planter::in_input(const std::vector<float>& values) {
  std::vector<Plant> plants(count_);
  for (Plant& plant : plants) {
    plant.value = values[places_ % values.size()];
    plant.offset = offset_of(next_place());
  }
  return in_order(std::move(plants));
}

std::vector<Plant> Planter::on_seams(bool at_ends) const {
  const int64_t item = extents_[0] - 1, group = extents_[4] - 1;
  std::vector<Plant> plants;
  for (const int64_t channel : {0, 1}) {
    for (Place place : {Place{item, 0, 0, 0, group, channel}, Place{item, 1, 0, 0, group, channel},
                        Place{item, 1, 1, 0, group, channel}}) {
      for (std::size_t a = 0; a < place.size(); ++a) {
        place[a] = std::min(place[a], extents_[a] - 1);
        if (at_ends) place[a] = extents_[a] - 1 - place[a];
      }
      plants.push_back({offset_of(place), NAN});
    }
  }
  return in_order(std::move(plants));
}

std::vector<Plant> Planter::in_output(const std::vector<float>& values) {
  const int64_t outputs = layer_.output_elements();
  std::vector<Plant> plants(std::min(outputs / (2 * outputs_per_hit), most_plants / 8));
  for (Plant& plant : plants) plant = {below(outputs), values[in_output_++ % values.size()]};
  return in_order(std::move(plants));
}

std::vector<Plant> Planter::in_weights(float value) {
  const int64_t weights = layer_.weight_elements();
  return in_order({{below(weights), value}, {below(weights), -value}});
}

std::vector<Plant> Planter::in_pairs(float magnitude) {
  std::vector<Plant> plants;
  for (int64_t i = 0; i < count_; ++i) {
    Place place = next_place();
    plants.push_back({offset_of(place), below(2) == 0 ? magnitude : -magnitude});
    if (places_ % 2 == 0) continue;
    for (int a = 0; a < 3; ++a) {
      const Axis& axis = layer_.axes[a];
      const int64_t step =
          axis.dilation / (layer_.is_transposed() ? std::gcd(axis.stride, axis.dilation) : 1);
      const bool meet = axis.filter > (layer_.is_transposed() ? axis.stride : 1);
      int64_t& position = place[1 + a];
      if (meet) position += position + step < axis.in ? step : position >= step ? -step : 0;
    }
    place[5] = extents_[5] - 1 - place[5];
    plants.push_back({offset_of(place), below(2) == 0 ? magnitude : -magnitude});
  }
  return in_order(std::move(plants));
}

}  // namespace convtune
