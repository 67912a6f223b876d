#include "device/host/bulk_copies.h"

#include <algorithm>
#include <cstring>
#include <map>

#include "base/error.h"
#include "device/host/machine.h"

namespace convtune::host {
namespace {

// In the eight bytes of shared memory that it has on a GPU.
struct Barrier {
  std::int32_t missing_bytes;
  std::uint16_t arrivals : 15, parity : 1;
  std::uint16_t missing_arrivals;
};
static_assert(sizeof(Barrier) == 8 && sizeof(BoxedTensor) <= sizeof(TensorMap));

std::map<const Barrier*, std::vector<PendingCopy>> in_flight;

Barrier& barrier_at(void* shared) {
  auto& barrier = *static_cast<Barrier*>(shared);
  if (barrier.missing_arrivals > barrier.arrivals) fail("a barrier that is not initialised");
  return barrier;
}

void end_phase_if_complete(Barrier& barrier) {
  ++machine().events;
  if (barrier.missing_arrivals != 0 || barrier.missing_bytes != 0) return;
  barrier.parity ^= 1;
  barrier.missing_arrivals = barrier.arrivals;
}

void land_copies(Barrier& barrier) {
  const auto copies = in_flight.extract(&barrier);
  if (copies.empty()) return;
  for (const PendingCopy& copy : copies.mapped()) {
    copy.source != nullptr ? std::memcpy(copy.destination, copy.source, copy.bytes)
                           : std::memset(copy.destination, 0, copy.bytes);
    barrier.missing_bytes -= static_cast<std::int32_t>(copy.bytes);
  }
  if (barrier.missing_bytes < 0) fail("a barrier that gets more bytes than it expects");
  end_phase_if_complete(barrier);
}

void start_copy(std::vector<PendingCopy>& copies, unsigned address, const void* global, unsigned bytes) {
  if (bytes == 0) return;
  if (global != nullptr) check_access(global, bytes);
  unsigned char* shared = shared_at(address, bytes);
  std::memset(shared, poison, bytes);
  copies.push_back({shared, global, bytes, 0});
  ++machine().events;
}

bool is_aligned(const void* address) { return reinterpret_cast<std::uintptr_t>(address) % 16 == 0; }

// The start of the box's row with this number, or null if it is outside the tensor.
const std::byte* row_of(const BoxedTensor& tensor, const int* corner, int number) {
  const auto* row = static_cast<const std::byte*>(tensor.start);
  for (int axis = 1; axis < BoxedTensor::rank; ++axis) {
    const int64_t at = int64_t{corner[axis]} + number % tensor.box[axis] * tensor.steps[axis];
    number /= tensor.box[axis];
    if (at < 0 || at >= tensor.extents[axis]) return nullptr;
    row += at * tensor.stride_bytes[axis];
  }
  return row;
}

}  // namespace

TensorMap encode(const BoxedTensor& tensor) {
  const int row_bytes = tensor.row_bytes();
  bool is_valid =
      is_aligned(tensor.start) && tensor.steps[0] == 1 &&
      (tensor.is_swizzled ? row_bytes == 32 || row_bytes == 64 || row_bytes == 128 : row_bytes % 16 == 0);
  for (int axis = 0; axis < BoxedTensor::rank; ++axis) {
    const int64_t extent = tensor.extents[axis], stride = axis == 0 ? 0 : tensor.stride_bytes[axis];
    const int box = tensor.box[axis], step = tensor.steps[axis];
    is_valid = is_valid && extent >= 1 && extent <= int64_t{1} << 32 && stride % 16 == 0 && stride >= 0 &&
               stride < int64_t{1} << 40 && box >= 1 && step >= 1 && step <= BoxedTensor::longest_step &&
               box * step <= BoxedTensor::longest_box;
  }
  if (!is_valid) throw DeviceError("a tensor map cannot describe this tensor or its box");
  TensorMap map{};
  std::memcpy(map.bytes, &tensor, sizeof(tensor));
  return map;
}

void init_barrier(void* barrier, unsigned arrivals) {
  if (shared_address(barrier, sizeof(Barrier)) % sizeof(Barrier) != 0) fail("a misaligned barrier");
  const auto count = static_cast<std::uint16_t>(arrivals);
  *static_cast<Barrier*>(barrier) = {0, count, 0, count};
}

void arrive(void* barrier, unsigned expected_bytes) {
  Barrier& state = barrier_at(barrier);
  if (state.missing_arrivals == 0) fail("more arrivals than a barrier's phase has");
  --state.missing_arrivals;
  state.missing_bytes += static_cast<std::int32_t>(expected_bytes);
  end_phase_if_complete(state);
}

void wait_barrier(void* barrier, unsigned parity) {
  Barrier& state = barrier_at(barrier);
  while (state.parity == parity) {
    if (state.missing_arrivals == 0) land_copies(state);
    if (state.parity != parity) return;
    machine().running->events_seen = machine().events;
    yield(State::polling);
  }
}

void copy_bulk(void* shared, const void* global, unsigned bytes, void* barrier) {
  if (!is_aligned(shared) || !is_aligned(global) || bytes % 16 != 0) fail("a misaligned bulk copy");
  start_copy(in_flight[&barrier_at(barrier)], shared_address(shared, bytes), global, bytes);
}

void copy_box(void* shared, const void* map, const int* corner, void* barrier) {
  BoxedTensor tensor;
  std::memcpy(&tensor, map, sizeof(tensor));
  unsigned address = shared_address(shared, 0);
  const int64_t first_byte = int64_t{corner[0]} * tensor.element_bytes;
  if (address % 128 != 0 || first_byte % 16 != 0) fail("a misaligned copy of a box");
  require_wait("an access to global memory");
  std::vector<PendingCopy>& copies = in_flight[&barrier_at(barrier)];
  const int rows = tensor.box[1] * tensor.box[2] * tensor.box[3] * tensor.box[4];
  for (int number = 0; number < rows; ++number) {
    const std::byte* row = row_of(tensor, corner, number);
    for (int64_t at = first_byte; at < first_byte + tensor.row_bytes(); at += 16, address += 16) {
      const unsigned inside = row == nullptr || at < 0
                                  ? 0
                                  : std::clamp<int64_t>(tensor.extents[0] * tensor.element_bytes - at, 0, 16);
      const unsigned to = tensor.is_swizzled ? swizzled(address, tensor.row_bytes()) : address;
      if (inside > 0) start_copy(copies, to, row + at, inside);
      start_copy(copies, to + inside, nullptr, 16 - inside);
    }
  }
}

bool drop_bulk_copies() { return !std::exchange(in_flight, {}).empty(); }

}  // namespace convtune::host
