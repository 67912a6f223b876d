// What the rest of the project sees of cuBLASLt.
#pragma once

#include <memory>
#include <string>

#include "device/common/shared_library.h"
#include "plan/library_call.h"

namespace convtune::cublaslt {

// output[item, pixel, column] = the sum over channels of input[item, pixel, channel] * weights[column,
// channel], accumulated in f32.
struct Product {
  int64_t items = 1;
  int64_t pixels = 1;
  int64_t channels = 1;
  int64_t columns = 1;
  bool channels_first = false;  // the input is [item, channel, pixel] instead
  Arithmetic dtype = Arithmetic::f32;
  DType out_dtype = DType::f32;
  // Of an input with gaps, in elements: from one pixel to the next, or with `channels_first` one channel.
  int64_t pitch = 0, item_stride = 0;
};

const SharedLibrary& library();
std::string version();

// How many algorithms the heuristic lists, up to a handful. They are known by their rank in that list.
int algorithm_count(const Product& product, const Device& device);

LibraryStep make_step(const Product& product, int64_t rank);
// The loaded call's record holds the algorithm itself, so loading that again asks no heuristic.
std::unique_ptr<LibraryCall> load_call(const std::string& record, const Device& device);

}  // namespace convtune::cublaslt
