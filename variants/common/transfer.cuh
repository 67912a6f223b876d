// How a block shares out a box of pieces that it moves between global and shared memory.
//
// A thread keeps its place in the row while it walks down rows and planes. So it computes its addresses once,
// and the rest are constant offsets. Short rows are taken by several teams of threads in turn.
#pragma once

#include "variants/common/layer.cuh"

// Where a piece lies, in elements from the box's start. Both offsets must be linear in the row.
template <class Offset>
struct PiecePlace {
  int shared;
  Offset global;
  bool in_tensor;
};
template <class Offset>
PiecePlace(int, Offset, bool) -> PiecePlace<Offset>;

// A PiecePlace as the sum of a thread's own part and a constant.
template <class Offset>
struct PieceAddress {
  PiecePlace<Offset> own, step;
  bool in_tensor;

  template <class T>
  INLINE T* in_shared(T* box) const {
    return box + own.shared + step.shared;
  }
};

struct TransferItem {
  int slot;  // in its batch
  int i, plane, row;
  int planes_on, rows_on;  // from the first item of the batch with this `i`
  bool exists;

  INLINE bool shares_own_part() const { return planes_on != 0 || rows_on != 0; }

  // place_at(i, plane, row) gives a PiecePlace.
  template <class PlaceAt>
  INLINE auto address(PlaceAt place_at) const {
    const auto own = place_at(i, plane - planes_on, row - rows_on);
    const auto from = place_at(0, plane - planes_on, 0), to = place_at(0, plane, rows_on);
    return PieceAddress<decltype(own.global)>{
        own, {to.shared - from.shared, to.global - from.global, true}, place_at(i, plane, row).in_tensor};
  }
};

// For `planes` x `rows` rows of `length` items, in unrolled batches of at most `most_slots` a thread.
template <int threads, int planes, int rows, int length, int most_slots>
struct Transfer {
  static constexpr int teams = smaller(larger(threads / length, 1), rows);
  static constexpr int passes = ceil_div(length * teams, threads), rounds = ceil_div(rows, teams);
  static constexpr int batch_rounds = ceil_div(rounds, ceil_div(rounds, most_slots));
  static constexpr int batch_planes = ceil_div(planes, ceil_div(planes, most_slots / batch_rounds));
  static constexpr int batch_passes =
      ceil_div(passes, ceil_div(passes, most_slots / batch_rounds / batch_planes));
  static constexpr int slots = batch_passes * batch_planes * batch_rounds;

  // Calls visit(item) for the items that exist.
  template <class Visit>
  static INLINE void for_each(Visit visit) {
    for_each_batch([&](auto for_each_item) {
      for_each_item([&](const TransferItem& item) {
        if (item.exists) visit(item);
      });
    });
  }

  // Calls write(item, read(item)), with a batch's reads in flight together. read() gets absent items too.
  template <class Read, class Write>
  static INLINE void through_registers(Read read, Write write) {
    for_each_batch([&](auto for_each_item) {
      decltype(read(TransferItem{})) values[slots];
      for_each_item([&](const TransferItem& item) { values[item.slot] = read(item); });
      for_each_item([&](const TransferItem& item) {
        if (item.exists) write(item, values[item.slot]);
      });
    });
  }

 private:
  static INLINE TransferItem item_at(int slot, int pass, int plane, int round) {
    const Triple<int> in_batch = unflatten<batch_passes, batch_planes, batch_rounds>(slot);
    const u32 id = threadIdx.x + (pass + in_batch.d) * threads;
    const int team = teams == 1 ? 0 : id / length, row = (round + in_batch.w) * teams;
    plane += in_batch.h;
    const bool has_thread = (pass + in_batch.d + 1) * threads <= length * teams || id < length * teams;
    const bool has_row = rows % (batch_rounds * teams) == 0 || row + teams <= rows || team + row < rows;
    const bool has_plane = planes % batch_planes == 0 || plane < planes;
    return {slot,
            static_cast<int>(id) - team * length,
            plane,
            team + row,
            in_batch.h,
            in_batch.w * teams,
            has_thread && has_row && has_plane};
  }

  template <class Body>
  static INLINE void for_each_batch(Body body) {
    NO_UNROLL
    for (int pass = 0; pass < passes; pass += batch_passes) {
      NO_UNROLL
      for (int plane = 0; plane < planes; plane += batch_planes) {
        NO_UNROLL
        for (int round = 0; round < rounds; round += batch_rounds) {
          body([&](auto visit) {
            UNROLL
            for (int slot = 0; slot < slots; ++slot) visit(item_at(slot, pass, plane, round));
          });
        }
      }
    }
  }
};

// Starts the block's copy of `bytes` adjacent bytes, such as packed weights; or, given `parts`, of one part.
template <int threads, int bytes>
INLINE void copy_range_async(void* shared, const void* global, int part = 0, int parts = 1) {
  const int own = 16 * threadIdx.x;
  UNROLL
  for (int offset = 16 * threads * part; offset < bytes; offset += 16 * threads * parts) {
    if (offset + 16 * threads <= bytes || own < bytes - offset)
      copy_async<16>(static_cast<char*>(shared) + own + offset,
                     static_cast<const char*>(global) + own + offset);
  }
}
