#pragma once

#include <string_view>

#include "formats/common/imported.h"
#include "formats/torch_trace/events.h"

namespace convtune {

// Whether a file that starts so is a JSON object, or an array of them.
bool is_trace(std::string_view head);

// The forward convolutions of a PyTorch profiler trace in order of first call, counted per step.
Imported read_torch_trace(const ChunkSource& source);

}  // namespace convtune
