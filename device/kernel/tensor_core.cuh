// mma.sync and ldmatrix, with host versions that follow the same fragment layouts.
//
// With g = lane / 4 and t = lane % 4, and E values in a word (4 of 8 bits, 2 of 16 bits, or 1 of tf32):
//   a[i] holds row g + 8 * (i % 2), columns E * t + 4 * E * (i / 2) onwards   (16 x K)
//   b[i] holds column g, rows E * t + 4 * E * i onwards                       (K x 8)
//   c[i] holds row g + 8 * (i / 2), column 2 * t + i % 2                      (16 x 8)
#pragma once

#include "device/kernel/byte_types.cuh"

#ifndef __CUDACC__
namespace convtune::host {

template <class T, int b_words>
void multiply_accumulate(float* c, const u32* a, const u32* b) {
  constexpr int per_word = 4 / sizeof(T), per_row = b_words * per_word;
  struct Fragments {
    float a[2][per_row], b[per_row];
  } own;
  const auto value = [](u32 word, int which) {
    if constexpr (per_word == 1) {
      return __uint_as_float(word & 0xffffe000u);
    } else {
      return unpack<T>(word, which);
    }
  };
  for (int i = 0; i < per_row; ++i) {
    for (int half = 0; half < 2; ++half) own.a[half][i] = value(a[i / per_word * 2 + half], i % per_word);
    own.b[i] = value(b[i / per_word], i % per_word);
  }
  const WarpValues<Fragments> lanes(own);
  const unsigned g = convtune_thread->lane / 4, t = convtune_thread->lane % 4;
  for (int out = 0; out < 4; ++out) {
    double sum = c[out];
    for (int source = 0; source < 4; ++source) {
      const float* row = lanes[4 * g + source].a[out / 2];
      const float* column = lanes[4 * (2 * t + out % 2) + source].b;
      for (int i = 0; i < per_row; ++i) sum += static_cast<double>(row[i]) * column[i];
    }
    c[out] = static_cast<float>(sum);
  }
}

template <class A, class B>
void multiply_accumulate_integers(int* c, const u32* a, const u32* b) {
  struct Fragments {
    u32 a[4], b[2];
  };
  const WarpValues<Fragments> lanes({{a[0], a[1], a[2], a[3]}, {b[0], b[1]}});
  const unsigned g = convtune_thread->lane / 4, t = convtune_thread->lane % 4;
  for (int out = 0; out < 4; ++out) {
    for (int i = 0; i < 8; ++i) {
      const int source = i / 2, word = i % 2;
      c[out] = dot_bytes<A, B>(lanes[4 * g + source].a[2 * word + out / 2],
                               lanes[4 * (2 * t + out % 2) + source].b[word], c[out]);
    }
  }
}

}  // namespace convtune::host
#endif

#define CONVTUNE_MMA_FULL(shape_and_types)                                                         \
  asm("mma.sync.aligned." shape_and_types " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                                             \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
#define CONVTUNE_MMA_HALF(shape_and_types)                                                \
  asm("mma.sync.aligned." shape_and_types " {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};" \
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                                    \
      : "r"(a[0]), "r"(a[1]), "r"(b[0]))

// c[4] += a[4] x b[2], over 32 bytes of K: m16n8k16 for Half and BFloat, m16n8k8 in tf32 for float.
template <class T>
INLINE void mma(float* c, const u32* a, const u32* b) {
#ifdef __CUDACC__
  if constexpr (is_same<T, Half>) CONVTUNE_MMA_FULL("m16n8k16.row.col.f32.f16.f16.f32");
  if constexpr (is_same<T, BFloat>) CONVTUNE_MMA_FULL("m16n8k16.row.col.f32.bf16.bf16.f32");
  if constexpr (is_same<T, float>) CONVTUNE_MMA_FULL("m16n8k8.row.col.f32.tf32.tf32.f32");
#else
  convtune::host::multiply_accumulate<T, 2>(c, a, b);
#endif
}

// c[4] += a[2] x b[1], over 16 bytes of K.
template <class T>
INLINE void mma_half_depth(float* c, const u32* a, const u32* b) {
#ifdef __CUDACC__
  if constexpr (is_same<T, Half>) CONVTUNE_MMA_HALF("m16n8k8.row.col.f32.f16.f16.f32");
  if constexpr (is_same<T, BFloat>) CONVTUNE_MMA_HALF("m16n8k8.row.col.f32.bf16.bf16.f32");
  if constexpr (is_same<T, float>) CONVTUNE_MMA_HALF("m16n8k4.row.col.f32.tf32.tf32.f32");
#else
  convtune::host::multiply_accumulate<T, 1>(c, a, b);
#endif
}

// c[4] += a[4] x b[2], over 32 values of K. Each of A and B is I8 or U8.
template <class A, class B>
INLINE void mma_of_bytes(int* c, const u32* a, const u32* b) {
#ifdef __CUDACC__
#define CONVTUNE_MMA_INTEGERS(types)                               \
  asm("mma.sync.aligned.m16n8k32.row.col.s32." types               \
      ".s32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
      : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3])             \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
  if constexpr (is_same<A, I8> && is_same<B, I8>) CONVTUNE_MMA_INTEGERS("s8.s8");
  if constexpr (is_same<A, I8> && is_same<B, U8>) CONVTUNE_MMA_INTEGERS("s8.u8");
  if constexpr (is_same<A, U8> && is_same<B, I8>) CONVTUNE_MMA_INTEGERS("u8.s8");
  if constexpr (is_same<A, U8> && is_same<B, U8>) CONVTUNE_MMA_INTEGERS("u8.u8");
#else
  convtune::host::multiply_accumulate_integers<A, B>(c, a, b);
#endif
}

// The same for E4M3, as two products of Half. The cores' own products of E4M3 keep fewer bits than an f32.
template <class A, class B>
INLINE void mma_of_bytes(float* c, const u32* a, const u32* b) {
  static_assert(is_same<A, E4M3> && is_same<B, E4M3>);
  UNROLL
  for (int i = 0; i < 2; ++i) {
    const u32 upper = a[2 * i], lower = a[2 * i + 1];
    const u32 wide_a[]{widen_e4m3(upper, 0), widen_e4m3(lower, 0), widen_e4m3(upper, 1),
                       widen_e4m3(lower, 1)};
    const u32 wide_b[]{widen_e4m3(b[i], 0), widen_e4m3(b[i], 1)};
    mma<Half>(c, wide_a, wide_b);
  }
}

#define CONVTUNE_LDMATRIX(suffix)                                                          \
  if constexpr (count == 1) {                                                              \
    asm volatile("ldmatrix.sync.aligned.m8n8.x1" suffix ".shared.b16 {%0}, [%1];"          \
                 : "=r"(words[0])                                                          \
                 : "r"(address)                                                            \
                 : "memory");                                                              \
  } else if constexpr (count == 2) {                                                       \
    asm volatile("ldmatrix.sync.aligned.m8n8.x2" suffix ".shared.b16 {%0,%1}, [%2];"       \
                 : "=r"(words[0]), "=r"(words[1])                                          \
                 : "r"(address)                                                            \
                 : "memory");                                                              \
  } else {                                                                                 \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" suffix ".shared.b16 {%0,%1,%2,%3}, [%4];" \
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])          \
                 : "r"(address)                                                            \
                 : "memory");                                                              \
  }

// Loads 1, 2 or 4 matrices of 8 rows of 16 aligned bytes from shared memory. Lane 8 * i + r names row r of
// matrix i. words[i] gets word t of row g; or, `transposed`, the 16-bit values g of rows 2 * t and 2 * t + 1.
template <int count, bool transposed = false>
INLINE void load_matrices(u32* words, const void* row) {
  static_assert(count == 1 || count == 2 || count == 4);
#ifdef __CUDACC__
  const u32 address = __cvta_generic_to_shared(row);
  if constexpr (transposed) {
    CONVTUNE_LDMATRIX(".trans")
  } else {
    CONVTUNE_LDMATRIX("")
  }
#else
  struct alignas(16) Row {
    u16 values[8];
  };
  const unsigned lane = convtune_thread->lane, g = lane / 4, t = lane % 4;
  const convtune::host::WarpValues<Row> rows(lane < 8 * count ? *static_cast<const Row*>(row) : Row{});
  for (int i = 0; i < count; ++i) {
    const auto value = [&](unsigned j) {
      return u32{transposed ? rows[8 * i + j].values[g] : rows[8 * i + g].values[j]};
    };
    words[i] = value(2 * t) | value(2 * t + 1) << 16;
  }
#endif
}

// A copy that the assembler cannot see through, for a word that several products use but that was loaded in
// another register order than they need. Otherwise it is moved into place again before each one.
INLINE u32 copy_once(u32 word) { return word ^ blockIdx.z; }  // grids are 1-D, so this is 0
