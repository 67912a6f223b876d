#include "formats/torch_trace/events.h"

#include <fmt/core.h>

#include <cstdlib>
#include <istream>
#include <nlohmann/json.hpp>
#include <utility>

#include "formats/common/limits.h"
#include "formats/common/messages.h"

namespace convtune {
namespace {

// The profiler prints names and numbers as they are, valid JSON or not. We need only ASCII strings and finite
// numbers, so other letters become ? and bare words such as inf, NaN and true become 0.
class JsonRepair {
 public:
  char operator()(char letter) {
    const auto byte = static_cast<unsigned char>(letter);
    if (in_string_) {
      in_string_ = escaped_ || letter != '"';
      escaped_ = !escaped_ && letter == '\\';
      return byte < ' ' || byte >= 0x80 ? '?' : letter;
    }
    in_string_ = letter == '"';
    const bool was_in_word = in_word_;
    const char lower = static_cast<char>(byte | 0x20);
    in_word_ = lower >= 'a' && lower <= 'z' && (was_in_word || lower != 'e');
    return !in_word_ ? letter : was_in_word ? ' ' : '0';
  }

 private:
  bool in_string_ = false, escaped_ = false, in_word_ = false;
};

// Feeds the JSON parser and keeps it within the limits: it holds all that it has read since the last value.
class TraceBuffer : public std::streambuf {
 public:
  explicit TraceBuffer(const ChunkSource& source) : source_(source) {}
  void note_value() { bytes_in_value_ = 0; }

 private:
  int_type underflow() override {
    chunk_ = source_();
    if (std::exchange(at_start_, false) && chunk_.starts_with("\ufeff")) chunk_.replace(0, 3, "   ");
    bytes_in_value_ += chunk_.size();
    if (bytes_in_value_ > import_limits::trace_value_bytes) {
      throw InputError(
          fmt::format("one value in the trace is longer than {} MiB, which is the limit. Record it again.",
                      import_limits::trace_value_bytes >> 20));
    }
    for (char& letter : chunk_) letter = repair_(letter);
    setg(chunk_.data(), chunk_.data(), chunk_.data() + chunk_.size());
    return chunk_.empty() ? traits_type::eof() : traits_type::to_int_type(chunk_[0]);
  }

  const ChunkSource& source_;
  JsonRepair repair_;
  std::string chunk_;
  bool at_start_ = true;
  std::size_t bytes_in_value_ = 0;
};

// The events are the file's top-level array, or the one under "traceEvents".
class EventCollector final : public nlohmann::json::json_sax_t {
 public:
  EventCollector(TraceBuffer& buffer, std::string_view with_inputs,
                 const std::function<void(const TraceEvent&)>& visit)
      : buffer_(buffer), with_inputs_(with_inputs), visit_(visit) {}

  bool found_events() const { return found_events_; }

  bool null() override { return value(""); }
  bool boolean(bool) override { return value(""); }
  bool number_integer(number_integer_t n) override { return number(n); }
  bool number_unsigned(number_unsigned_t n) override { return number(n); }
  bool number_float(number_float_t n, const string_t&) override { return number(n); }
  bool binary(binary_t&) override { return true; }

  bool string(string_t& text) override {
    if (level() == in_event && key_ == "name") event_.name = text;
    if (level() == in_event && key_ == "ts") event_.time_us = std::strtod(text.c_str(), nullptr);
    return value(text);
  }

  bool key(string_t& text) override {
    buffer_.note_value();
    key_.swap(text);
    return true;
  }

  bool start_object(std::size_t) override {
    descend();
    if (level() == in_event) event_ = {};
    return true;
  }

  bool end_object() override {
    if (level() == in_event) visit_(event_);
    --depth_;
    return true;
  }

  bool start_array(std::size_t) override {
    descend();
    if (events_depth_ == 0 && (depth_ == 1 || (depth_ == 2 && key_ == "traceEvents"))) {
      events_depth_ = depth_;
      found_events_ = true;
    }
    if (level() == in_inputs && (event_.name.empty() || event_.name.starts_with(with_inputs_)))
      inputs_ = inputs_under_key();
    if (level() == in_one_input && inputs_ != nullptr) start_input();
    return true;
  }

  bool end_array() override {
    if (level() == in_inputs) inputs_ = nullptr;
    if (depth_ == events_depth_) events_depth_ = 0;
    --depth_;
    return true;
  }

  bool parse_error(std::size_t, const std::string&, const nlohmann::json::exception& error) override {
    std::string_view cause = error.what();
    cause.remove_prefix(cause.find(' ') + 1);  // the library's number for the error
    throw InputError(
        fmt::format("it is not whole JSON: {}. Export the trace again, and let the export finish.",
                    printable(cause.substr(0, 200))));
  }

 private:
  enum Level : std::size_t { in_event = 1, in_args, in_inputs, in_one_input };
  // Far more than a convolution has of arguments or axes, and of letters in either.
  static constexpr std::size_t most_items = 16, most_letters = 200;

  std::size_t level() const { return events_depth_ == 0 ? 0 : depth_ - events_depth_; }

  void descend() {
    if (++depth_ > import_limits::trace_nesting) {
      throw InputError(
          fmt::format("the JSON nests deeper than {} levels, which is the limit. No profiler trace does, so "
                      "check the file.",
                      import_limits::trace_nesting));
    }
  }

  TraceInputs* inputs_under_key() {
    if (key_ == "Input Dims") return &event_.dims;
    if (key_ == "Input Strides") return &event_.strides;
    if (key_ == "Input type") return &event_.types;
    return key_ == "Concrete Inputs" ? &event_.values : nullptr;
  }

  void start_input() {
    if (inputs_->size() < most_items) inputs_->emplace_back();
  }

  template <class Number>
  bool number(Number n) {
    if (level() == in_event && key_ == "ts") event_.time_us = static_cast<double>(n);
    return value(inputs_ != nullptr ? fmt::format("{}", n) : "");
  }

  bool value(std::string_view text) {
    buffer_.note_value();
    if (inputs_ == nullptr) return true;
    if (level() == in_inputs) start_input();
    if (!inputs_->empty() && inputs_->back().size() < most_items)
      inputs_->back().emplace_back(text.substr(0, most_letters));
    return true;
  }

  TraceBuffer& buffer_;
  std::string_view with_inputs_;
  const std::function<void(const TraceEvent&)>& visit_;
  std::size_t depth_ = 0, events_depth_ = 0;
  bool found_events_ = false;
  std::string key_;
  TraceEvent event_;
  TraceInputs* inputs_ = nullptr;
};

}  // namespace

ChunkSource chunks_of(std::string_view bytes, std::size_t chunk_bytes) {
  return [=]() mutable {
    const std::string_view chunk = bytes.substr(0, chunk_bytes);
    bytes.remove_prefix(chunk.size());
    return chunk;
  };
}

void for_each_trace_event(const ChunkSource& source, std::string_view with_inputs,
                          const std::function<void(const TraceEvent&)>& visit) {
  TraceBuffer buffer(source);
  std::istream stream(&buffer);
  EventCollector collector(buffer, with_inputs, visit);
  nlohmann::json::sax_parse(stream, &collector);
  if (!collector.found_events()) {
    throw InputError(
        "this JSON has no traceEvents, so it is not a profiler trace. Write one with export_chrome_trace().");
  }
}

}  // namespace convtune
