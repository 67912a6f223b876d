// wgmma. See device/kernel/warpgroup.cuh.
//
// A product may run at any time until it is waited for. So its operands must be there when it is issued and
// unchanged at that wait, and its sums are NaN in between.
#pragma once

#include "device/host/hopper_hooks.h"

namespace convtune::host {

// The bytes are withheld until the thread publishes them.
void store_operand(void* shared, const void* sixteen_bytes);
void publish_operands();

void begin_products();
void multiply(const WarpgroupProduct& product);
void commit_products();
void wait_products(int groups_left);

// Forgets the products that nothing has waited for, and returns whether there were any.
bool drop_products();

}  // namespace convtune::host
