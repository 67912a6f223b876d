#include "formats/benchdnn.h"

#include <fmt/core.h>

#include <array>
#include <map>
#include <optional>
#include <set>

#include "base/text.h"
#include "formats/foreign.h"
#include "formats/messages.h"

namespace convtune {
namespace {

constexpr std::string_view digits = "0123456789";

bool is_key(std::string_view key) {
  if (key == "g" || key == "mb" || key == "ic" || key == "oc") return true;
  return key.size() == 2 && key.find_first_of("iokspd") == 0 && key.find_first_of("dhw", 1) == 1;
}

bool looks_like_shape(std::string_view word) {
  const auto has_entry = [&](std::string_view key) {
    const auto at = word.find(key);
    return at != std::string_view::npos && word.substr(at + key.size(), 1).find_first_of(digits) == 0;
  };
  return has_entry("ic") && has_entry("oc") && is_key(word.substr(0, word.find_first_of(digits)));
}

// Removes the next shape or option from the line. A name in quotes may hold spaces and #.
std::string_view take_item(std::string_view& line) {
  std::string_view item = take_word(line);
  const auto closing = line.find('"');
  if (std::count(item.begin(), item.end(), '"') == 1 && closing != std::string_view::npos && item[0] != '#') {
    line.remove_prefix(closing + 1);
    item = {item.data(), item.size() + closing + 1};
  }
  const auto last_quote = item.rfind('"');
  const auto comment =
      item.starts_with('#') ? 0 : item.find('#', last_quote == std::string_view::npos ? 0 : last_quote);
  if (comment != std::string_view::npos) line = {};
  return item.substr(0, comment);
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
        star != std::string_view::npos && parse_integer(name_.substr(star + 1))) {
      layer = {.name = std::string(name_.substr(0, star)),
               .count = parse_size("the count", name_.substr(star + 1))};
      if (layer.count < 1) throw InputError(fmt::format("the count is {}, not at least 1.", layer.count));
    }
    const std::string_view letters = axis_letters();
    Problem p{.op = op,
              .rank = static_cast<int>(letters.size()),
              .n = find("mb").value_or(2),
              .c = required("ic"),
              .k = required("oc"),
              .groups = find("g").value_or(1)};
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

// A shape of the other op shows as a far-side pad that no filter reaches across.
bool suggests_other_op(const Problem& p) {
  return std::any_of(p.axes.begin(), p.axes.end(), [](const Axis& axis) {
    return axis.stride > 1 && axis.pad_after >= axis.span() + axis.pad;
  });
}

// The options that hold for the shapes after them. A shape runs once for each direction and type.
struct Settings {
  std::set<std::string> directions{"FWD_D"};
  std::set<std::string> types{"f32"};

  // Returns whether the item is one of these options. One without a value goes back to its default.
  bool read(std::string_view item) {
    const std::string_view list = item.substr(item.find('=') + 1);
    if (item == "--reset") {
      *this = Settings();
    } else if (item.starts_with("--dir=")) {
      directions = list.empty() ? Settings().directions : values_of(list);
    } else if (item.starts_with("--dt=") || item.starts_with("--cfg=")) {
      types = list.empty() ? Settings().types : values_of(list);
    } else {
      return false;
    }
    return true;
  }

  static std::set<std::string> values_of(std::string_view list) {
    const auto values = split(list, ',');
    return {values.begin(), values.end()};
  }
};

// One type, or the same for the source, the weights and the destination.
std::optional<DType> type_of(std::string_view text) {
  for (const DType dtype : {DType::f32, DType::f16, DType::bf16}) {
    if (text == name_of(dtype) || text == fmt::format("{0}:{0}:{0}", name_of(dtype))) return dtype;
  }
  return std::nullopt;
}

void add_runs(Layer layer, const Settings& settings, Imported& imported) {
  for (const std::string& direction : settings.directions) {
    if (direction != "FWD_B" && direction != "FWD_D" && direction != "FWD_I") {
      imported.skip("shape with --dir " + excerpt(direction), layer.count * std::ssize(settings.types));
      continue;
    }
    layer.problem.bias = direction == "FWD_B";
    for (const std::string& type : settings.types) {
      if (const auto dtype = type_of(type)) {
        layer.problem.dtype = layer.problem.out_dtype = *dtype;
        imported.merge(layer);
      } else {
        imported.skip("shape of type " + excerpt(type), layer.count);
      }
    }
  }
}

void read_shape(std::string_view text, Op op, const Settings& settings, int64_t line, Imported& imported) {
  Layer layer;
  try {
    layer = Shape(text).to_layer(op);
  } catch (const InputError& error) {
    return imported.skip_malformed(line, error.what());
  }
  if (suggests_other_op(layer.problem)) {
    imported.warn(fmt::format(
        "line {}: as a {}, this shape is mostly padding. If the file holds the other kind, pass --op {}",
        line, name_of(op), op == Op::conv ? "deconv" : "conv"));
  }
  add_runs(std::move(layer), settings, imported);
}

}  // namespace

bool is_benchdnn(std::string_view text) {
  bool found = false;
  for_each_line(text, [&](std::string_view line, int64_t) {
    while (!found && !line.empty()) found = looks_like_shape(take_item(line));
  });
  return found;
}

Imported read_benchdnn(std::string_view text, Op op) {
  if (op != Op::conv && op != Op::deconv) {
    throw InputError(
        fmt::format("benchdnn shapes cannot be {} layers. Use --op conv or --op deconv.", name_of(op)));
  }
  Imported imported;
  Settings settings;
  for_each_line(text, [&](std::string_view line, int64_t number) {
    for (std::string_view item = take_item(line); !item.empty(); item = take_item(line)) {
      if (item == "--conv" || item == "--deconv") {
        op = item == "--conv" ? Op::conv : Op::deconv;
      } else if (item.starts_with("--")) {
        if (!settings.read(item)) imported.warn(fmt::format("the option {} is ignored", excerpt(item)));
      } else if (!item.ends_with("benchdnn") && item != "\\") {
        read_shape(item, op, settings, number, imported);
      }
    }
  });
  return imported;
}

}  // namespace convtune
