// The host device's threads and memory, as its scheduler and its emulated instructions share them.
#pragma once

#include <array>
#include <boost/context/fiber.hpp>
#include <cstdint>
#include <deque>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "device/host/hopper_hooks.h"
#include "device/host/thread_context.h"

namespace convtune::host {

constexpr unsigned warp_size = 32, most_threads = 1024, largest_cluster = 8;
constexpr unsigned char poison = 0xff;  // a NaN in every float type
constexpr std::size_t shared_guard_bytes = 4096, most_shared_bytes = 228 << 10;

enum class State { ready, polling, at_warp_barrier, at_barrier, done };
// Those between them are a kernel's own.
constexpr int block_barrier = 0, cluster_barrier = 16;

struct PendingCopy {
  void* destination;
  const void* source;  // null for zeros
  unsigned bytes;
  int group;
};

struct PendingStore {
  void* destination;
  std::array<std::byte, 16> bytes;
};

struct Thread {
  ThreadContext context;
  boost::context::fiber fiber;      // where the thread goes on
  boost::context::fiber scheduler;  // where it yields to
  State state = State::done;
  int barrier = block_barrier;
  unsigned barrier_threads = 0;   // that a kernel's own barrier waits for
  std::uint64_t events_seen = 0;  // when it last polled
  unsigned number = 0;            // in its block
  unsigned warp = 0;              // in its cluster
  unsigned exchanges = 0;
  std::vector<PendingCopy> copies;
  int open_group = 0;
  std::vector<PendingStore> operand_stores;
  bool has_waited = false;  // for earlier kernels
};

// The shim's hooks are plain functions, so what they share is global.
struct Machine {
  std::deque<Thread> threads;  // of one cluster
  Thread* running = nullptr;
  std::span<const std::span<const std::byte>> guard_bands;
  unsigned shared_bytes = 0, cluster = 1;
  bool overlaps = false;
  std::string fault;
  bool any_has_waited = false;
  std::uint64_t events = 0;  // counts what a polling thread may be waiting for
  // Two sets, so that a lane may publish again while others still read.
  alignas(
      64) unsigned char mailboxes[largest_cluster * most_threads / warp_size][2][warp_size][exchange_bytes];
  alignas(1024) unsigned char shared[largest_cluster][most_shared_bytes + 2 * shared_guard_bytes];

  unsigned char* shared_of(unsigned rank) { return shared[rank] + shared_guard_bytes; }
};

Machine& machine();

// The rest is for the running thread.
void yield(State state);
// Ends the launch with a DeviceError. The thread is abandoned where it stands.
[[noreturn]] void fail(std::string_view what);

// As in ThreadContext.
const unsigned char* exchange(const void* data, unsigned bytes);
void check_access(const void* address, unsigned bytes);
void check_prefetch(const void* address, unsigned bytes);
void require_wait(std::string_view before);

// Both fail outside the block's dynamic shared memory.
unsigned shared_address(const void* shared, unsigned bytes);
unsigned char* shared_at(unsigned address, unsigned bytes);

// Where a swizzle of 32, 64 or 128 bytes puts the byte with this address.
constexpr unsigned swizzled(unsigned address, unsigned row_bytes) {
  return address ^ (address / 128 % (row_bytes / 16) * 16);
}

}  // namespace convtune::host
