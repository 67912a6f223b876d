// mbarrier, and the bulk copies that complete on one. See device/kernel/barrier.cuh and bulk_copy.cuh.
//
// A copy spoils its destination at once, and lands only when a thread waits for its barrier's phase.
#pragma once

#include "device/common/tensor_map.h"

namespace convtune::host {

// Throws DeviceError for what the driver would refuse.
TensorMap encode(const BoxedTensor& tensor);

void init_barrier(void* barrier, unsigned arrivals);
void arrive(void* barrier, unsigned expected_bytes);
void wait_barrier(void* barrier, unsigned parity);
void copy_bulk(void* shared, const void* global, unsigned bytes, void* barrier);
void copy_box(void* shared, const void* map, const int* corner, void* barrier);

// Forgets the copies that have not landed, and returns whether there were any.
bool drop_bulk_copies();

}  // namespace convtune::host
