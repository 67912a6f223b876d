#include "device/host/machine.h"

#include <fmt/core.h>

#include <cstdlib>
#include <cstring>

namespace convtune::host {

// Never destroyed: that would unwind fibers that are parked inside unloaded kernels.
Machine& machine() {
  static Machine& instance = *new Machine;
  return instance;
}

void yield(State state) {
  Thread& thread = *machine().running;
  thread.state = state;
  thread.scheduler = std::move(thread.scheduler).resume();
}

void fail(std::string_view what) {
  const Thread& thread = *machine().running;
  machine().fault =
      fmt::format("{} in thread {} of block {}", what, thread.number, thread.context.block_index.x);
  yield(State::done);
  std::abort();
}

const unsigned char* exchange(const void* data, unsigned bytes) {
  Thread& thread = *machine().running;
  auto& lanes = machine().mailboxes[thread.warp][thread.exchanges++ % 2];
  std::memcpy(lanes[thread.context.lane], data, bytes);
  yield(State::at_warp_barrier);
  return lanes[0];
}

void check_prefetch(const void* address, unsigned bytes) {
  const auto* first = static_cast<const std::byte*>(address);
  for (const auto& band : machine().guard_bands) {
    if (first + bytes > band.data() && first < band.data() + band.size()) fail("an access outside a buffer");
  }
}

void require_wait(std::string_view before) {
  if (machine().overlaps && !machine().running->has_waited)
    fail(fmt::format("{} before wait_for_earlier_kernels()", before));
}

void check_access(const void* address, unsigned bytes) {
  require_wait("an access to global memory");
  check_prefetch(address, bytes);
}

unsigned shared_address(const void* shared, unsigned bytes) {
  const auto offset = reinterpret_cast<std::uintptr_t>(shared) -
                      reinterpret_cast<std::uintptr_t>(machine().running->context.shared_memory);
  if (offset > machine().shared_bytes || offset + bytes > machine().shared_bytes)
    fail("an access outside the block's shared memory");
  return offset + first_shared_address;
}

unsigned char* shared_at(unsigned address, unsigned bytes) {
  unsigned char* shared = machine().running->context.shared_memory - first_shared_address + address;
  shared_address(shared, bytes);
  return shared;
}

}  // namespace convtune::host
