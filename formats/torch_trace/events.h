#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace convtune {

// Returns the next bytes of a file, and none at its end.
using ChunkSource = std::function<std::string_view()>;
ChunkSource chunks_of(std::string_view bytes, std::size_t chunk_bytes = 1 << 16);

// One entry per argument of an operator. A list keeps its items, and anything else is one item.
using TraceInputs = std::vector<std::vector<std::string>>;

// The parts of a Chrome trace event that describe an operator's call.
struct TraceEvent {
  std::string name;
  double time_us = 0;
  TraceInputs dims, strides, types, values;
};

// Streams a trace through `visit` in constant memory. Only events whose names start with `with_inputs` are
// sure to have their inputs. Throws InputError for bad JSON and past the limits.
void for_each_trace_event(const ChunkSource& source, std::string_view with_inputs,
                          const std::function<void(const TraceEvent&)>& visit);

}  // namespace convtune
