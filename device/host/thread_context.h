// What the host device's scheduler and a kernel compiled for the host know of each other.
// The program and the kernels share this file, so it includes nothing.
#pragma once

namespace convtune::host {

struct Dim3 {
  unsigned x, y, z;
};

struct HopperHooks;

struct ThreadContext {
  Dim3 thread_index, block_index, block_size, grid_size;
  unsigned lane;
  unsigned char* shared_memory;

  void (*sync_block)();
  void (*sync_warp)();
  // Publishes up to exchange_bytes, waits for the warp, and returns all 32 lanes' at that pitch.
  const unsigned char* (*exchange)(const void* data, unsigned bytes);
  // The copy is withheld until its group is waited for, so that a missing wait shows.
  void (*copy_async)(void* shared, const void* global, unsigned bytes, bool valid);
  void (*commit_async)();
  void (*wait_async)(int groups_left);
  // Both abort if the range touches a guard band. An access, unlike a prefetch, must also follow the wait.
  void (*check_access)(const void* address, unsigned bytes);
  void (*check_prefetch)(const void* address, unsigned bytes);
  void (*wait_for_earlier_kernels)();
  void (*let_next_kernel_start)();
  const HopperHooks* hopper;
};

constexpr unsigned exchange_bytes = 64;

}  // namespace convtune::host
