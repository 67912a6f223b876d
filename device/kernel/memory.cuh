// Typed vector loads and stores, and asynchronous copies to shared memory.
#pragma once

#include "device/kernel/byte_types.cuh"

// N adjacent values of T (a number of 8, 16 or 32 bits), kept as the 32-bit words that registers hold.
// It moves in the widest accesses, up to 16 bytes, that divide its size, and must be aligned to those.
template <class T, int N>
struct Vector {
  static constexpr int bytes = N * sizeof(T);
  static constexpr int access_bytes = smaller(bytes & -bytes, 16);
  static constexpr int word_count = ceil_div(bytes, 4);

  u32 words[word_count];

  INLINE float operator[](int i) const {
    if constexpr (sizeof(T) == 4) {
      return __uint_as_float(words[i]);
    } else if constexpr (sizeof(T) == 1) {
      return unpack_byte<T>(words[i / 4], i % 4);
    } else {
      return unpack<T>(words[i / 2], i % 2);
    }
  }

  // Rounds N floats. 8-bit integers then get the zero point, if one is given.
  template <class... Zero>
  static INLINE Vector from(const float* values, [[maybe_unused]] Zero... zero) {
    Vector vector;
    UNROLL
    for (int i = 0; i < word_count; ++i) {
      if constexpr (sizeof(T) == 4) {
        vector.words[i] = __float_as_uint(values[i]);
      } else if constexpr (sizeof(T) == 1) {
        const auto at = [&](int j) { return 4 * i + j < N ? values[4 * i + j] : 0.0f; };
        vector.words[i] = pack_bytes<T>({at(0), at(1), at(2), at(3)}, zero...);
      } else {
        vector.words[i] = pack<T>(values[2 * i], 2 * i + 1 < N ? values[2 * i + 1] : 0.0f);
      }
    }
    return vector;
  }
};

namespace memory_detail {

#ifdef __CUDACC__
using Words2 = uint2;
using Words4 = uint4;
#else
struct alignas(8) Words2 {
  u32 x, y;
};
struct alignas(16) Words4 {
  u32 x, y, z, w;
};
#endif

template <int bytes>
using Access =
    Select<bytes == 16, Words4,
           Select<bytes == 8, Words2, Select<bytes == 4, u32, Select<bytes == 2, u16, unsigned char>>>>;

template <bool read_only, class Piece>
INLINE Piece read(const Piece* address) {
#ifdef __CUDACC__
  if constexpr (read_only) return __ldg(address);
#else
  if constexpr (read_only) convtune_thread->check_access(address, sizeof(Piece));
#endif
  return *address;
}

template <bool read_only, class T, int N>
INLINE Vector<T, N> load(const T* address) {
  constexpr int width = Vector<T, N>::access_bytes;
  Vector<T, N> vector;
  UNROLL
  for (int i = 0; i < Vector<T, N>::bytes / width; ++i) {
    const auto piece = read<read_only>(reinterpret_cast<const Access<width>*>(address) + i);
    u32* words = vector.words + i * width / 4;
    if constexpr (width == 1) {
      words[0] = i % 4 == 0 ? piece : words[0] | u32{piece} << 8 * (i % 4);
    } else if constexpr (width == 2) {
      words[0] = i % 2 == 0 ? piece : words[0] | u32{piece} << 16;
    } else if constexpr (width == 4) {
      words[0] = piece;
    } else {
      words[0] = piece.x, words[1] = piece.y;
      if constexpr (width == 16) words[2] = piece.z, words[3] = piece.w;
    }
  }
  return vector;
}

template <class T, int N>
INLINE void store(T* address, const Vector<T, N>& vector) {
  constexpr int width = Vector<T, N>::access_bytes;
  UNROLL
  for (int i = 0; i < Vector<T, N>::bytes / width; ++i) {
    const u32* words = vector.words + i * width / 4;
    auto* piece = reinterpret_cast<Access<width>*>(address) + i;
    if constexpr (width == 1) {
      *piece = static_cast<unsigned char>(words[0] >> 8 * (i % 4));
    } else if constexpr (width == 2) {
      *piece = static_cast<u16>(words[0] >> 16 * (i % 2));
    } else if constexpr (width == 4) {
      *piece = words[0];
    } else if constexpr (width == 8) {
      *piece = Words2{words[0], words[1]};
    } else {
      *piece = Words4{words[0], words[1], words[2], words[3]};
    }
  }
}

}  // namespace memory_detail

// Through the read-only cache. Gives zeros, and touches nothing, unless `valid`.
template <int N, class T>
INLINE Vector<T, N> load_global(const T* address, bool valid = true) {
  Vector<T, N> vector{};
  if (valid) vector = memory_detail::load<true, T, N>(address);
  return vector;
}

// For global memory that this kernel has written, which the read-only cache may hold as it was before.
template <int N, class T>
INLINE Vector<T, N> load_stored(const T* address) {
#ifdef __CUDACC__
  asm volatile("" ::: "memory");  // the compiler cannot see into predicated stores
#else
  convtune_thread->check_access(address, N * sizeof(T));
#endif
  return memory_detail::load<false, T, N>(address);
}

template <class T, int N>
INLINE void store_global(T* address, const Vector<T, N>& vector) {
#ifndef __CUDACC__
  convtune_thread->check_access(address, vector.bytes);
#endif
  memory_detail::store(address, vector);
}

template <int N, class T>
INLINE Vector<T, N> load_shared(const T* address) {
  return memory_detail::load<false, T, N>(address);
}

template <class T, int N>
INLINE void store_shared(T* address, const Vector<T, N>& vector) {
  memory_detail::store(address, vector);
}

// Asks for the memory around an element, so that a later load finds it in the L2 cache.
template <class T>
INLINE void prefetch_to_l2(const T* address) {
#ifdef __CUDACC__
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
#else
  convtune_thread->check_prefetch(address, sizeof(T));
#endif
}

// Starts a copy of 4, 8 or 16 aligned bytes. Writes zeros, and reads nothing, unless `valid`.
template <int bytes>
INLINE void copy_async(void* shared, const void* global, bool valid = true) {
  static_assert(bytes == 4 || bytes == 8 || bytes == 16);
#ifdef __CUDACC__
  const u32 destination = __cvta_generic_to_shared(shared);
  // A predicate takes fewer instructions than a source size of zero.
  if constexpr (bytes == 16) {
    asm volatile("{.reg .pred skip; setp.eq.b32 skip, %2, 0; cp.async.cg.shared.global [%0], [%1], 16, skip;}"
                 :
                 : "r"(destination), "l"(global), "r"(int{valid})
                 : "memory");
  } else {
    asm volatile("{.reg .pred skip; setp.eq.b32 skip, %2, 0; cp.async.ca.shared.global [%0], [%1], %3, skip;}"
                 :
                 : "r"(destination), "l"(global), "r"(int{valid}), "n"(bytes)
                 : "memory");
  }
#else
  convtune_thread->copy_async(shared, global, bytes, valid);
#endif
}

// Closes the group of this thread's copies since the last commit.
INLINE void commit_copies() {
#ifdef __CUDACC__
  asm volatile("cp.async.commit_group;" ::: "memory");
#else
  convtune_thread->commit_async();
#endif
}

// Waits until at most `groups_left` of this thread's committed groups are unfinished.
template <int groups_left>
INLINE void wait_copies() {
#ifdef __CUDACC__
  asm volatile("cp.async.wait_group %0;" ::"n"(groups_left) : "memory");
#else
  convtune_thread->wait_async(groups_left);
#endif
}
