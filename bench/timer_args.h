// The arguments of the kernels in timer.cu. Kernels and host code share this file.
#pragma once

namespace convtune {

constexpr int streaming_threads = 256;

struct StreamingArgs {
  const unsigned* source;
  unsigned* destination;
  long long vectors;  // of 16 bytes
};

struct GateArgs {
  const volatile unsigned* open;  // in host memory
  long long most_cycles;
};

}  // namespace convtune
