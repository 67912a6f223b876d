#include "formats/csv/workload_file.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "base/csv_text.h"
#include "base/text.h"
#include "formats/common/limits.h"
#include "formats/common/messages.h"
#include "formats/common/unicode.h"
#include "formats/csv/columns.h"
#include "formats/csv/header.h"
#include "formats/csv/row_reader.h"
#include "ops/spec.h"

namespace convtune {
namespace {

using Cells = std::vector<std::string>;

bool is_blank(const std::string& cell) { return cell.empty(); }

// A spreadsheet pads a comment with empty cells, and may quote it.
bool is_empty_or_comment(const Cells& cells) {
  return (cells[0].empty() || is_comment(cells[0])) && std::all_of(cells.begin() + 1, cells.end(), is_blank);
}

// The number of a cell such as prelu:0, which is what a decimal comma leaves of prelu:0,2.
std::optional<int64_t> whole_number_of_activation(const std::string& cell) {
  for (int code = 0; code < activation_count; ++code) {
    const ActivationTraits traits = traits_of(static_cast<Act>(code));
    const std::string start = fmt::format("{}:", traits.name);
    if (traits.takes_number && lowercase(cell).starts_with(start))
      return parse_integer(cell.substr(start.size()));
  }
  return std::nullopt;
}

class WorkloadReader {
 public:
  WorkloadReader(std::string_view text, WorkloadHeader header, std::optional<Op> default_op)
      : reader_(text, header.separator), header_(header), default_op_(default_op) {}

  Imported read() && {
    while (!reader_.at_end()) {
      at_place(fmt::format("line {}", reader_.line()), [&] { read_next(); });
    }
    return std::move(imported_);
  }

 private:
  void read_next() {
    const int64_t line = reader_.line();
    if (line != header_.line && is_comment(reader_.peek_line())) {
      note_comment(reader_.peek_line());
      return reader_.skip_line();
    }
    if (line < header_.line) return skip_title();
    if (trim(reader_.peek_line()) == "```") return reader_.skip_line();  // pasted from a message
    const Cells cells = reader_.read_row();
    note_rows_in_quotes(cells, line);
    // Files that were joined repeat their header.
    if (line == header_.line || (!is_layer_row(cells) && is_workload_header(cells)))
      return read_header(cells, line);
    if (is_empty_or_comment(cells)) return note_comment(cells[0].substr(0, cells[0].find('\n')));
    check_width(cells);
    check_decimals(cells);
    imported_.add(to_layer(cells));
  }

  void note_comment(std::string_view text) {
    if (may_be_layer(text)) imported_.skip("row behind a #");
  }

  void skip_title() {
    if (is_layer_row(reader_.peek_row())) {
      throw InputError(
          fmt::format("a layer stands above the header on line {}. Move it below.", header_.line));
    }
    // A title that was one cell of a spreadsheet may be in quotes.
    const Cells cells = CsvReader(reader_.peek_line(), header_.separator).peek_row();
    if (may_be_layer(reader_.peek_line()) || (!cells.empty() && may_be_layer(cells[0]))) {
      imported_.warn(
          fmt::format("line {}: {} is above the header, so it is left out. If it is a layer, move it below",
                      reader_.line(), excerpt(reader_.peek_line())));
    }
    reader_.skip_line();
  }

  // Two stray quotes, such as ditto marks, make one cell of all the rows between them.
  void note_rows_in_quotes(const Cells& cells, int64_t line) {
    if (reader_.line() == line + 1) return;
    for (std::size_t i = 0; i < cells.size(); ++i) {
      const bool is_value = i < keys_.size() && !keys_[i].empty() && keys_[i] != "name";
      if (is_value && cells[i].find('\n') == std::string::npos) continue;
      for (const std::string_view part : split(cells[i], '\n')) {
        if (!may_be_layer(part)) continue;
        imported_.warn(fmt::format(
            "line {}: a cell in quotes takes in {}. If that is a row of its own, remove the quotes", line,
            excerpt(part)));
      }
    }
  }

  void read_header(const Cells& cells, int64_t line) {
    titles_ = cells;
    keys_ = column_keys(cells, line, imported_);
  }

  // A stray separator moves every later cell into the wrong column. Row numbers come before the first title.
  void check_width(const Cells& cells) const {
    const auto last_title = std::find_if_not(titles_.rbegin(), titles_.rend(), is_blank).base();
    const auto width = last_title - titles_.begin();
    if (std::ssize(cells) <= width) return;
    const auto is_cut_number = [&](const std::string& cell) {
      return cells.size() > titles_.size() && header_.separator == ',' &&
             whole_number_of_activation(cell).has_value();
    };
    const auto extra = std::find_if_not(cells.begin() + width, cells.end(), is_blank);
    if ((extra == cells.end() || is_comment(*extra)) && std::ranges::none_of(cells, is_cut_number)) {
      return;
    }
    throw InputError(fmt::format(
        "the row has {} cells, but the header names {} columns. Put quotes around a cell that holds "
        "the separator {}, or give the column a title.",
        cells.size(), width, header_.separator == '\t' ? "(a tab)" : excerpt({&header_.separator, 1})));
  }

  // A row may leave out its last cells, so its width need not betray a number that a decimal comma cut in
  // two. In a full row only one such as prelu:0 is suspect, as it would be written relu.
  void check_decimals(const Cells& cells) const {
    for (std::size_t i = 0; header_.separator == ',' && i < keys_.size() && i + 1 < cells.size(); ++i) {
      if (!holds_decimals(keys_[i]) || !parse_integer(cells[i + 1])) continue;
      const auto whole =
          from_name<StepKey>(keys_[i]) ? whole_number_of_activation(cells[i]) : parse_integer(cells[i]);
      if (!whole || (*whole != 0 && cells.size() == titles_.size())) continue;
      throw InputError(
          fmt::format("{0},{1} is ambiguous: it may be one cell or two. Write the number with a point, as "
                      "{0}.{1} or {0}.0.",
                      lowercase(cells[i]), cells[i + 1]));
    }
  }

  Layer to_layer(const Cells& cells) const {
    Layer layer;
    std::string op(default_op_ ? name_of(*default_op_) : "");
    SpecFields fields;
    for (std::size_t i = 0; i < std::min(cells.size(), keys_.size()); ++i) {
      const std::string& key = keys_[i];
      if (key.empty() || cells[i].empty()) continue;
      if (!is_utf8(cells[i])) {
        throw InputError(
            fmt::format("the cell under '{}' is not UTF-8. Save the file as \"CSV UTF-8\".", key));
      }
      const std::string cell(unguard_cell(cells[i]));
      if (key == "name") {
        layer.name = cell;
      } else if (key == "op") {
        op = cell;
      } else if (key == "count") {
        layer.count = parse_count(spec_value(key, cell));
      } else {
        fields.emplace_back(key, spec_value(key, cell));
      }
    }
    if (op.empty()) {
      throw InputError(
          fmt::format("the row that starts with {} has no op. Fill in the column 'op' or pass --op; start a "
                      "remark with #.",
                      excerpt(*std::ranges::find_if_not(cells, is_blank))));
    }
    layer.problem = parse_spec(op, fields);
    return layer;
  }

  static int64_t parse_count(std::string_view text) {
    if (const auto count = parse_integer(text)) return *count;
    throw InputError(
        fmt::format("the count {} is not a whole number up to {}. Say how often the model runs the layer.",
                    excerpt(text), import_limits::count));
  }

  CsvReader reader_;
  WorkloadHeader header_;
  std::optional<Op> default_op_;
  Cells titles_, keys_;
  Imported imported_;
};

// Quotes keep a name that starts with # from making its row a comment.
std::string name_cell(const std::string& name) {
  const std::string cell = csv_cell(name);
  return cell.starts_with('#') ? '"' + cell + '"' : cell;
}

}  // namespace

Imported read_workload_csv(std::string_view text, std::optional<Op> default_op) {
  const auto header = find_header(text);
  if (!header)
    throw InputError("no line names the columns. Start with a header such as: name,op,n,c,in,k,filter");
  return WorkloadReader(text, *header, default_op).read();
}

std::string to_workload_csv(const std::vector<Layer>& layers) {
  // The keys that every workload file shows, with the defaults that a canonical spec omits.
  std::map<std::string, std::string, std::less<>> defaults{
      {"n", "1"},       {"c", ""},          {"in", ""},        {"k", ""},       {"filter", "1"},
      {"stride", "1"},  {"pad", "0"},       {"dilation", "1"}, {"groups", "1"}, {"out_pad", "0"},
      {"dtype", "f32"}, {"layout", "nhwc"}, {"bias", "0"},     {"act", "none"}};
  for (const Layer& layer : layers) {
    for (const auto& [key, value] : spec_fields(layer.problem)) defaults.emplace(key, "");
  }
  std::vector<std::string> keys;
  for (const std::string_view key : spec_keys()) {
    if (defaults.contains(key)) keys.emplace_back(key);
  }

  std::string text = "name,count,op," + join(keys, ",") + "\n";
  for (const Layer& layer : layers) {
    auto cells = defaults;
    for (auto& [key, cell] : cells) {
      if (layer.problem.is_chain() && !is_head_key(key)) cell.clear();
    }
    for (const auto& [key, value] : spec_fields(layer.problem)) cells[key] = value;
    text += fmt::format("{},{},{}", name_cell(layer.name), layer.count, name_of(written_op(layer.problem)));
    for (const std::string& key : keys) text += "," + csv_cell(cells.at(key));
    text += "\n";
  }
  return text;
}

}  // namespace convtune
