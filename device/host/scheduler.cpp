#include "device/host/scheduler.h"

#include <fmt/core.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <boost/context/fiber.hpp>
#include <cstdint>
#include <cstring>
#include <deque>
#include <new>
#include <vector>

#include "base/error.h"

namespace convtune::host {
namespace {

namespace context = boost::context;

constexpr unsigned warp_size = 32;
constexpr unsigned most_threads = 1024;
constexpr std::size_t stack_bytes = 256 << 10;

// A stack above a page that traps. Boost's own, from its static library, needs static thread-local storage,
// which stops the Python module from loading after PyTorch has.
struct GuardedStack {
  static context::stack_context allocate() {
    const std::size_t page = sysconf(_SC_PAGESIZE);
    context::stack_context stack;
    stack.size = stack_bytes + page;
    void* low = mmap(nullptr, stack.size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (low == MAP_FAILED || mprotect(low, page, PROT_NONE) != 0) throw std::bad_alloc();
    stack.sp = static_cast<char*>(low) + stack.size;
    return stack;
  }
  static void deallocate(context::stack_context& stack) noexcept {
    munmap(static_cast<char*>(stack.sp) - stack.size, stack.size);
  }
};
constexpr std::size_t shared_guard_bytes = 4096;
constexpr unsigned char poison = 0xff;  // a NaN in every float type

enum class State { ready, at_warp_barrier, at_block_barrier, done };

struct PendingCopy {
  void* destination;
  const void* source;  // null for zeros
  unsigned bytes;
  int group;
};

struct Thread {
  ThreadContext context;
  context::fiber fiber;      // where the thread goes on
  context::fiber scheduler;  // where it yields to
  State state = State::done;
  unsigned number = 0;
  unsigned exchanges = 0;
  std::vector<PendingCopy> copies;
  int open_group = 0;
  bool has_waited = false;  // for earlier kernels
};

// The shim's hooks are plain functions, so what they share is global.
struct Machine {
  std::deque<Thread> threads;
  Thread* running = nullptr;
  const GridLaunch* launch = nullptr;
  std::string fault;
  bool any_has_waited = false;
  // Two sets, so that a lane may publish again while others still read.
  alignas(64) unsigned char mailboxes[most_threads / warp_size][2][warp_size][exchange_bytes];
  alignas(128) unsigned char shared[(228 << 10) + 2 * shared_guard_bytes];
};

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

// The thread is abandoned where it stands.
void fail(std::string_view what) {
  const ThreadContext& at = machine().running->context;
  machine().fault =
      fmt::format("{} in thread {} of block {}", what, machine().running->number, at.block_index.x);
  yield(State::done);
}

void check_bounds(const void* address, unsigned bytes) {
  const auto* first = static_cast<const std::byte*>(address);
  for (const auto& band : machine().launch->guard_bands) {
    if (first + bytes > band.data() && first < band.data() + band.size()) fail("an access outside a buffer");
  }
}

void require_wait(std::string_view before) {
  if (machine().launch->shape.overlaps && !machine().running->has_waited)
    fail(fmt::format("{} before wait_for_earlier_kernels()", before));
}

void check_access(const void* address, unsigned bytes) {
  require_wait("an access to global memory");
  check_bounds(address, bytes);
}

const unsigned char* exchange(const void* data, unsigned bytes) {
  Thread& thread = *machine().running;
  auto& lanes = machine().mailboxes[thread.number / warp_size][thread.exchanges++ % 2];
  std::memcpy(lanes[thread.context.lane], data, bytes);
  yield(State::at_warp_barrier);
  return lanes[0];
}

void copy_async(void* shared, const void* global, unsigned bytes, bool valid) {
  const auto misaligned = [&](const void* address) {
    return reinterpret_cast<std::uintptr_t>(address) % bytes != 0;
  };
  if (misaligned(shared) || (valid && misaligned(global))) fail("a misaligned asynchronous copy");
  if (valid) check_access(global, bytes);
  // On a GPU the copy may land at any moment from now on, so the old contents are gone.
  std::memset(shared, poison, bytes);
  Thread& thread = *machine().running;
  thread.copies.push_back({shared, valid ? global : nullptr, bytes, thread.open_group});
}

void wait_async(int groups_left) {
  Thread& thread = *machine().running;
  auto copy = thread.copies.begin();
  for (; copy != thread.copies.end() && copy->group < thread.open_group - groups_left; ++copy) {
    copy->source != nullptr ? std::memcpy(copy->destination, copy->source, copy->bytes)
                            : std::memset(copy->destination, 0, copy->bytes);
  }
  thread.copies.erase(thread.copies.begin(), copy);
}

void add_thread() {
  Thread& thread = machine().threads.emplace_back();
  thread.number = machine().threads.size() - 1;
  thread.context = {
      .lane = thread.number % warp_size,
      .shared_memory = machine().shared + shared_guard_bytes,
      .sync_block = [] { yield(State::at_block_barrier); },
      .sync_warp = [] { yield(State::at_warp_barrier); },
      .exchange = exchange,
      .copy_async = copy_async,
      .commit_async = [] { ++machine().running->open_group; },
      .wait_async = wait_async,
      .check_access = check_access,
      .check_prefetch = check_bounds,
      .wait_for_earlier_kernels = [] { machine().any_has_waited = machine().running->has_waited = true; },
      .let_next_kernel_start = [] { require_wait("let_next_kernel_start()"); }};
  // A fiber serves one kernel thread after another: making it costs far more than running most threads.
  thread.fiber = context::fiber(std::allocator_arg, GuardedStack(),
                                [&thread](context::fiber&& scheduler) -> context::fiber {
                                  thread.scheduler = std::move(scheduler);
                                  while (true) {
                                    const GridLaunch& launch = *machine().launch;
                                    if (!launch.kernel(launch.arguments.data(), launch.arguments.size()))
                                      fail("a wrong number of arguments");
                                    yield(State::done);
                                  }
                                });
}

[[noreturn]] void abandon_block(const std::string& fault) {
  // The stacks are leaked on purpose: they cannot be unwound through the kernel's frames.
  new std::deque<Thread>(std::move(machine().threads));  // NOLINT(bugprone-unused-return-value)
  machine().threads.clear();
  throw DeviceError(fault);
}

// Runs a warp until all its threads have ended or wait for the block. Returns whether any waits.
bool run_warp(unsigned first, unsigned count, bool backwards) {
  Machine& m = machine();
  while (true) {
    bool at_warp = false, at_block = false;
    for (unsigned i = 0; i < count; ++i) {
      Thread& thread = m.threads[first + (backwards ? count - 1 - i : i)];
      if (thread.state == State::done) continue;
      m.running = &thread;
      *m.launch->running_thread = &thread.context;
      thread.fiber = std::move(thread.fiber).resume();
      if (!m.fault.empty()) abandon_block(std::exchange(m.fault, {}));
      at_warp |= thread.state == State::at_warp_barrier;
      at_block |= thread.state == State::at_block_barrier;
    }
    if (at_warp && at_block)
      abandon_block("some lanes of a warp wait for the block while others wait for the warp");
    if (!at_warp) return at_block;
  }
}

Dim3 coordinates(std::uint64_t number, const std::array<unsigned, 3>& size) {
  return {static_cast<unsigned>(number % size[0]), static_cast<unsigned>(number / size[0] % size[1]),
          static_cast<unsigned>(number / size[0] / size[1])};
}

void run_block(const Dim3& block, unsigned thread_count, bool backwards) {
  Machine& m = machine();
  std::memset(m.shared + shared_guard_bytes, poison, m.launch->shape.shared_bytes);
  for (unsigned i = 0; i < thread_count; ++i) {
    Thread& thread = m.threads[i];
    thread.context.block_index = block;
    thread.state = State::ready;
    thread.exchanges = 0;
    thread.has_waited = false;
    thread.copies.clear();
  }
  const unsigned warps = (thread_count + warp_size - 1) / warp_size;
  for (bool waiting = true; std::exchange(waiting, false);) {
    for (unsigned i = 0; i < warps; ++i) {
      const unsigned first = (backwards ? warps - 1 - i : i) * warp_size;
      waiting |= run_warp(first, std::min(warp_size, thread_count - first), backwards);
    }
  }
}

}  // namespace

void run_grid(const GridLaunch& launch) {
  Machine& m = machine();
  const auto& [grid, block, shared_bytes, cluster, overlaps] = launch.shape;
  const unsigned thread_count = block[0] * block[1] * block[2];
  if (thread_count == 0 || thread_count > most_threads ||
      shared_bytes + 2 * shared_guard_bytes > sizeof m.shared) {
    throw DeviceError(
        fmt::format("cannot launch {} threads with {} bytes of shared memory", thread_count, shared_bytes));
  }
  if (cluster == 0 || grid[0] % cluster != 0)
    throw DeviceError(fmt::format("cannot launch {} blocks in clusters of {}", grid[0], cluster));
  m.launch = &launch;
  m.any_has_waited = false;
  while (m.threads.size() < thread_count) add_thread();
  for (unsigned i = 0; i < thread_count; ++i) {
    ThreadContext& thread = m.threads[i].context;
    thread.thread_index = coordinates(i, block);
    thread.block_size = {block[0], block[1], block[2]};
    thread.grid_size = {grid[0], grid[1], grid[2]};
  }

  const std::array<unsigned char*, 2> guards{m.shared, m.shared + shared_guard_bytes + shared_bytes};
  for (unsigned char* guard : guards) std::memset(guard, poison, shared_guard_bytes);
  const std::uint64_t blocks = std::uint64_t{grid[0]} * grid[1] * grid[2];
  for (std::uint64_t i = 0; i < blocks; ++i) {
    run_block(coordinates(launch.backwards ? blocks - 1 - i : i, grid), thread_count,
              launch.backwards != (i % 2 == 1));
  }
  if (overlaps && !m.any_has_waited)
    throw DeviceError("the kernel is launched to overlap, but no thread calls wait_for_earlier_kernels()");
  for (const unsigned char* guard : guards) {
    if (std::count(guard, guard + shared_guard_bytes, poison) != shared_guard_bytes) {
      throw DeviceError(fmt::format("a write outside the {} bytes of shared memory", shared_bytes));
    }
  }
}

}  // namespace convtune::host
