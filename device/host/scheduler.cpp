#include "device/host/scheduler.h"

#include <fmt/core.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <new>

#include "base/error.h"
#include "device/host/bulk_copies.h"
#include "device/host/machine.h"
#include "device/host/warpgroup_products.h"

namespace convtune::host {
namespace {

namespace context = boost::context;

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

const GridLaunch* running_launch = nullptr;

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

void wait_at(int barrier, unsigned threads = 0) {
  machine().running->barrier = barrier;
  machine().running->barrier_threads = threads;
  yield(State::at_barrier);
}

const void* in_block(const void* shared, unsigned rank) {
  Machine& m = machine();
  const unsigned threads = m.running->context.block_size.x;
  if (rank >= m.cluster || m.threads[rank * threads].state == State::done)
    fail("an access to a block that has ended, or is not of the cluster");
  return m.shared_of(rank) + shared_address(shared, 0) - first_shared_address;
}

constexpr HopperHooks hopper_hooks{wait_at,         [] { wait_at(cluster_barrier); },
                                   in_block,        init_barrier,
                                   arrive,          wait_barrier,
                                   copy_bulk,       copy_box,
                                   store_operand,   publish_operands,
                                   begin_products,  multiply,
                                   commit_products, wait_products};

void add_thread() {
  Thread& thread = machine().threads.emplace_back();
  thread.context = {
      .sync_block = [] { wait_at(block_barrier); },
      .sync_warp = [] { yield(State::at_warp_barrier); },
      .exchange = exchange,
      .copy_async = copy_async,
      .commit_async = [] { ++machine().running->open_group; },
      .wait_async = wait_async,
      .check_access = check_access,
      .check_prefetch = check_prefetch,
      .wait_for_earlier_kernels = [] { machine().any_has_waited = machine().running->has_waited = true; },
      .let_next_kernel_start = [] { require_wait("let_next_kernel_start()"); },
      .hopper = &hopper_hooks};
  // A fiber serves one kernel thread after another: making it costs far more than running most threads.
  thread.fiber = context::fiber(std::allocator_arg, GuardedStack(),
                                [&thread](context::fiber&& scheduler) -> context::fiber {
                                  thread.scheduler = std::move(scheduler);
                                  while (true) {
                                    const GridLaunch& launch = *running_launch;
                                    if (!launch.kernel(launch.arguments.data(), launch.arguments.size()))
                                      fail("a wrong number of arguments");
                                    yield(State::done);
                                  }
                                });
}

[[noreturn]] void abandon_cluster(const std::string& fault) {
  // The stacks are leaked on purpose: they cannot be unwound through the kernel's frames.
  new std::deque<Thread>(std::move(machine().threads));  // NOLINT(bugprone-unused-return-value)
  machine().threads.clear();
  drop_bulk_copies();
  drop_products();
  throw DeviceError(fault);
}

using Threads = std::span<Thread* const>;

// Runs a warp until all its threads have ended or wait for other warps. Returns whether any ran.
bool run_warp(Threads lanes) {
  Machine& m = machine();
  for (bool any_ran = false;;) {
    bool at_warp = false, at_barrier = false, polling = false;
    for (Thread* thread : lanes) {
      if (thread->state == State::ready ||
          (thread->state == State::polling && thread->events_seen != m.events)) {
        m.running = thread;
        *running_launch->running_thread = &thread->context;
        thread->fiber = std::move(thread->fiber).resume();
        if (!m.fault.empty()) abandon_cluster(std::exchange(m.fault, {}));
        any_ran = true;
      }
      at_warp |= thread->state == State::at_warp_barrier;
      at_barrier |= thread->state == State::at_barrier;
      polling |= thread->state == State::polling;
    }
    if (at_warp && at_barrier)
      abandon_cluster("some lanes of a warp wait for the block while others wait for the warp");
    if (!at_warp || polling) return any_ran;
    for (Thread* thread : lanes) {
      if (thread->state == State::at_warp_barrier) thread->state = State::ready;
    }
  }
}

// Lets those threads go on that wait at a barrier of their scope where all have arrived. Returns whether any
// do.
bool open_barriers(Threads threads, bool of_cluster) {
  std::array<unsigned, cluster_barrier + 1> waiting{};
  unsigned alive = 0;
  for (const Thread* thread : threads) {
    alive += thread->state != State::done ? 1 : 0;
    waiting.at(thread->barrier) += thread->state == State::at_barrier ? 1 : 0;
  }
  bool any = false;
  for (Thread* thread : threads) {
    if (thread->state != State::at_barrier || (thread->barrier == cluster_barrier) != of_cluster) continue;
    if (waiting[thread->barrier] != (thread->barrier_threads > 0 ? thread->barrier_threads : alive)) continue;
    thread->state = State::ready;
    any = true;
  }
  return any;
}

Dim3 coordinates(std::uint64_t number, const std::array<unsigned, 3>& size) {
  return {static_cast<unsigned>(number % size[0]), static_cast<unsigned>(number / size[0] % size[1]),
          static_cast<unsigned>(number / size[0] / size[1])};
}

// The cluster's threads in the order in which they run.
struct Order {
  std::vector<Thread*> threads;
  std::vector<Threads> warps;

  Order(unsigned count, bool backwards) {
    for (unsigned i = 0; i < count; ++i) threads.push_back(&machine().threads[backwards ? count - 1 - i : i]);
    for (auto first = threads.begin(); first != threads.end(); first += std::ssize(warps.back())) {
      const auto in_other_warp = [&](const Thread* thread) { return thread->warp != (*first)->warp; };
      warps.emplace_back(first, std::find_if(first, threads.end(), in_other_warp));
    }
  }
};

// Barriers open only when nothing else can run, so that every thread gets as far ahead as it may.
void run_cluster(std::uint64_t first_block, const Order& order) {
  Machine& m = machine();
  const unsigned block_threads = order.threads.size() / m.cluster;
  for (unsigned rank = 0; rank < m.cluster; ++rank) {
    std::memset(m.shared_of(rank), poison, m.shared_bytes);
    const Dim3 block = coordinates(first_block + rank, running_launch->shape.grid);
    for (unsigned i = 0; i < block_threads; ++i) {
      Thread& thread = m.threads[rank * block_threads + i];
      thread.context.block_index = block;
      thread.state = State::ready;
      thread.exchanges = 0;
      thread.has_waited = false;
      thread.copies.clear();
      thread.operand_stores.clear();
    }
  }
  const Threads all = order.threads;
  for (bool moved = true; std::exchange(moved, false);) {
    for (const Threads warp : order.warps) moved |= run_warp(warp);
    for (unsigned rank = 0; rank < m.cluster && !moved; ++rank)
      moved = open_barriers(all.subspan(rank * block_threads, block_threads), false);
    moved = moved || open_barriers(all, true);
  }
  const auto stuck =
      std::ranges::find_if(all, [](const Thread* thread) { return thread->state != State::done; });
  if (stuck != all.end()) {
    abandon_cluster(fmt::format("thread {} of block {} waits for ever", (*stuck)->number,
                                (*stuck)->context.block_index.x));
  }
  if (drop_bulk_copies()) abandon_cluster("a block ends before its bulk copies have been waited for");
  if (drop_products()) abandon_cluster("a block ends before its products have been waited for");
}

}  // namespace

void run_grid(const GridLaunch& launch) {
  Machine& m = machine();
  const auto& [grid, block, shared_bytes, cluster, overlaps] = launch.shape;
  const unsigned thread_count = block[0] * block[1] * block[2];
  if (thread_count == 0 || thread_count > most_threads || shared_bytes > most_shared_bytes) {
    throw DeviceError(
        fmt::format("cannot launch {} threads with {} bytes of shared memory", thread_count, shared_bytes));
  }
  if (cluster == 0 || cluster > largest_cluster || grid[0] % cluster != 0)
    throw DeviceError(fmt::format("cannot launch {} blocks in clusters of {}", grid[0], cluster));
  running_launch = &launch;
  m.guard_bands = launch.guard_bands;
  m.shared_bytes = shared_bytes;
  m.cluster = cluster;
  m.overlaps = overlaps;
  m.any_has_waited = false;
  while (m.threads.size() < cluster * thread_count) add_thread();
  for (unsigned i = 0; i < cluster * thread_count; ++i) {
    Thread& thread = m.threads[i];
    thread.number = i % thread_count;
    thread.warp = (i / thread_count * most_threads + thread.number) / warp_size;
    thread.context.lane = thread.number % warp_size;
    thread.context.shared_memory = m.shared_of(i / thread_count);
    thread.context.thread_index = coordinates(thread.number, block);
    thread.context.block_size = {block[0], block[1], block[2]};
    thread.context.grid_size = {grid[0], grid[1], grid[2]};
  }

  std::vector<unsigned char*> guards;
  for (unsigned rank = 0; rank < cluster; ++rank)
    guards.insert(guards.end(), {m.shared[rank], m.shared_of(rank) + shared_bytes});
  for (unsigned char* guard : guards) std::memset(guard, poison, shared_guard_bytes);
  const Order forwards(cluster * thread_count, false), backwards(cluster * thread_count, true);
  const std::uint64_t clusters = std::uint64_t{grid[0]} * grid[1] * grid[2] / cluster;
  for (std::uint64_t i = 0; i < clusters; ++i) {
    run_cluster((launch.backwards ? clusters - 1 - i : i) * cluster,
                launch.backwards != (i % 2 == 1) ? backwards : forwards);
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
