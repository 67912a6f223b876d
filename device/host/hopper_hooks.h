// How a kernel on the host device reaches the emulation of sm_90's own instructions.
// The program and the kernels share this file, so it includes nothing.
#pragma once

namespace convtune::host {

enum class ProductType { f16, bf16, tf32, e4m3, i8, u8 };

struct WarpgroupProduct {
  float* sums;  // the thread's own; of integers, the bits of an int
  int width;
  ProductType types[2];               // of A and B, which differ only as integers
  unsigned long long descriptors[2];  // of A and B
  bool transposed[2];
  const unsigned* fragment = nullptr;  // the thread's four words of A, in place of its descriptor
};

struct HopperHooks {
  void (*sync_threads)(int barrier, unsigned count);
  void (*sync_cluster)();
  const void* (*in_block)(const void* shared, unsigned rank);

  void (*init_barrier)(void* barrier, unsigned arrivals);
  void (*arrive)(void* barrier, unsigned expected_bytes);
  void (*wait_barrier)(void* barrier, unsigned parity);
  void (*copy_bulk)(void* shared, const void* global, unsigned bytes, void* barrier);
  void (*copy_box)(void* shared, const void* map, const int* corner, void* barrier);

  void (*store_operand)(void* shared, const void* sixteen_bytes);
  void (*publish_operands)();
  void (*begin_products)();
  void (*multiply)(const WarpgroupProduct& product);
  void (*commit_products)();
  void (*wait_products)(int groups_left);
};

// Where a block's dynamic shared memory starts among a GPU's shared addresses.
constexpr unsigned first_shared_address = 1024;

}  // namespace convtune::host
