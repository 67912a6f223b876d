#include "formats/benchdnn/shape.h"

#include <fmt/core.h>

#include <map>
#include <optional>
#include <set>

#include "formats/common/geometry.h"
#include "formats/common/messages.h"
#include "formats/common/words.h"

namespace convtune::benchdnn {
namespace {

constexpr std::string_view digits = "0123456789";

bool is_key(std::string_view key) {
  if (key == "g" || key == "mb" || key == "ic" || key == "oc") return true;
  return key.size() == 2 && key.find_first_of("iokspd") == 0 && key.find_first_of("dhw", 1) == 1;
}

class Shape {
 public:
  explicit Shape(std::string_view text) {
    while (!text.empty() && text[0] != 'n') {
      if (text[0] == '_') {
        text.remove_prefix(1);
        continue;
      }
      const std::string_view key = text.substr(0, text[0] == 'g' ? 1 : 2);
      if (!is_key(key))
        throw InputError(fmt::format("{} does not start with an entry such as ic64.", excerpt(text)));
      text.remove_prefix(key.size());
      const std::string_view number = text.substr(0, text.find_first_not_of(digits));
      entries_[std::string(key)] = parse_size(key, number);
      text.remove_prefix(number.size());
    }
    name_ = text.substr(std::min<std::size_t>(1, text.size()));
    if (name_.starts_with('"')) name_.remove_prefix(1);
    if (name_.ends_with('"')) name_.remove_suffix(1);
  }

  Layer to_layer(Op op) const {
    Layer layer{.name = std::string(name_)};
    if (const auto star = name_.rfind('*');
        star != std::string_view::npos && is_digits(name_.substr(star + 1))) {
      layer = {.name = std::string(name_.substr(0, star)),
               .count = parse_size("the count", name_.substr(star + 1))};
      if (layer.count < 1) throw InputError(fmt::format("the count is {}, not at least 1.", layer.count));
    }
    const std::string_view letters = axis_letters();
    Problem p{{.op = op,
               .rank = static_cast<int>(letters.size()),
               .n = find("mb").value_or(2),
               .c = required("ic"),
               .k = required("oc"),
               .groups = find("g").value_or(1)}};
    for (int a = 0; a < p.rank; ++a) p.axes[3 - p.rank + a] = to_axis(letters[a], p.is_transposed());
    layer.problem = canonical(p);
    return layer;
  }

 private:
  std::optional<int64_t> find(const std::string& key) const {
    const auto found = entries_.find(key);
    return found == entries_.end() ? std::nullopt : std::optional(found->second);
  }

  int64_t required(const std::string& key) const {
    if (const auto value = find(key)) return *value;
    throw InputError(fmt::format("the shape has no {}.", key));
  }

  bool has_axis(char letter) const {
    const auto differs = [&](char kind, int64_t absent) {
      return find({kind, letter}).value_or(absent) != absent;
    };
    return differs('i', 0) || differs('o', 0) || differs('k', 0) || differs('s', 1) || differs('p', 0) ||
           differs('d', 0);
  }

  // The entries that give each axis. Depth alone is a cube, and height alone a square.
  std::string_view axis_letters() const {
    if (has_axis('d')) return has_axis('h') || has_axis('w') ? "dhw" : "ddd";
    if (has_axis('h')) return has_axis('w') ? "hw" : "hh";
    return "w";
  }

  Axis to_axis(char letter, bool transposed) const {
    const auto pad = find({'p', letter});
    Axis axis{.in = required({'i', letter}),
              .filter = required({'k', letter}),
              .stride = find({'s', letter}).value_or(1),
              .dilation = find({'d', letter}).value_or(0) + 1,
              .pad = pad.value_or(0),
              .pad_after = pad.value_or(0)};
    const int64_t out = find({'o', letter}).value_or(0);
    if (out == 0) return axis;
    fit_output(axis, transposed, out);
    if (!pad) {
      axis.pad = axis.pad_after / 2;
      axis.pad_after -= axis.pad;
    }
    return axis;
  }

  std::map<std::string, int64_t> entries_;
  std::string_view name_;
};

}  // namespace

bool starts_like_shape(std::string_view word) {
  const auto number = word.find_first_of(digits);
  return number != std::string_view::npos && is_key(word.substr(0, number));
}

bool has_channels(std::string_view word) {
  const auto has_entry = [&](std::string_view key) {
    for (auto at = word.find(key); at != std::string_view::npos; at = word.find(key, at + 1)) {
      if (is_digits(word.substr(at + key.size(), 1))) return true;
    }
    return false;
  };
  return has_entry("ic") && has_entry("oc");
}

bool is_distinct_entries(std::string_view text) {
  std::set<std::string_view> keys;
  while (!text.empty()) {
    const auto number = text.find_first_of(digits);
    if (!starts_like_shape(text) || !keys.insert(text.substr(0, number)).second) return false;
    text.remove_prefix(std::min(text.find_first_not_of("0123456789_", number), text.size()));
  }
  return true;
}

Layer parse_shape(std::string_view text, Op op) { return Shape(text).to_layer(op); }

}  // namespace convtune::benchdnn
