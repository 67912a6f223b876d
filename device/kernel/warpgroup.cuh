// wgmma: asynchronous products of a warpgroup, with operands in swizzled shared memory. Needs sm_90a.
#pragma once

#include "device/kernel/barrier.cuh"
#include "device/kernel/predicated.cuh"

constexpr int product_rows = 64, product_depth_bytes = 32;

// The block's dynamic shared memory, aligned to the 1024 bytes after which a swizzle repeats.
template <class Layout, int launch_bytes>
INLINE Layout& swizzled_shared_as() {
  static_assert(sizeof(Layout) <= launch_bytes, "the launch has too little shared memory");
#ifdef __CUDACC__
  extern __shared__ __align__(1024) unsigned char swizzled_shared_memory[];
  return *reinterpret_cast<Layout*>(swizzled_shared_memory);
#else
  return *shared_memory<Layout>();
#endif
}

// Where a byte lies among rows of 32, 64 or 128 bytes. Applied twice, it gives the offset back.
template <int row_bytes>
INLINE constexpr u32 swizzled(u32 offset) {
  return offset ^ (offset / 128 % (row_bytes / 16) * 16);
}

// An operand. The swizzle goes by the address, so a matrix may start at any row. PTX does not promise that:
// tests/device/hopper_test.cpp holds it against a GPU.
template <int row_bytes, int stride_bytes, int leading_bytes, bool is_transposed>
class SharedMatrix {
 public:
  static constexpr bool transposed = is_transposed;

  INLINE explicit SharedMatrix(const void* start)
      : low_((shared_address(start) & 0x3ffff) / 16 | leading_bytes / 16 << 16) {}
  INLINE SharedMatrix operator+(u32 bytes) const {
    SharedMatrix moved = *this;
    moved.low_ += bytes / 16;
    return moved;
  }
  INLINE u64 descriptor() const {
    constexpr u64 mode = row_bytes == 128 ? 1 : row_bytes == 64 ? 2 : 3;
    return mode << 62 | u64{stride_bytes / 16} << 32 | low_;
  }

 private:
  u32 low_;
};

// Each row holds the depth of one index, and each run of eight rows starts `run_bytes` after the last.
template <int row_bytes, int run_bytes = 8 * row_bytes>
using RowMatrix = SharedMatrix<row_bytes, run_bytes, 16, false>;
// Of 16-bit values. Each row holds some indices at one depth, and the next ones lie `slab_bytes` further.
template <int slab_bytes, int row_bytes = 128>
using SlabMatrix = SharedMatrix<row_bytes, 8 * row_bytes, slab_bytes, true>;

// The first operand may also be in registers. Each warp holds its 16 rows as for mma().
using Fragment = Vector<u32, 4>;

// Before begin_products(). The compiler would otherwise put off the last steps of making it.
INLINE void settle(Fragment& fragment) {
  UNROLL
  for (u32& word : fragment.words) word = kept(word);
}

// For operands that threads write. Each publishes its own before it tells anyone that they are there.
template <class T, int N>
INLINE void store_operand(void* shared, const Vector<T, N>& vector) {
  static_assert(sizeof(vector) == 16);
#ifdef __CUDACC__
  store_shared(static_cast<T*>(shared), vector);
#else
  convtune_thread->hopper->store_operand(shared, &vector);
#endif
}

template <class T, int N>
INLINE void store_operand_if(bool valid, void* shared, const Vector<T, N>& vector) {
#ifdef __CUDACC__
  store_shared_if(valid, static_cast<T*>(shared), vector);
#else
  if (valid) store_operand(shared, vector);
#endif
}

// Two or four matrices of 8 by 8 16-bit values, the reverse of load_matrices<count, true>().
template <int count>
INLINE void store_operand_transposed(void* row, const u32* words) {
  static_assert(count == 2 || count == 4);
#ifdef __CUDACC__
  if constexpr (count == 2) {
    asm volatile("stmatrix.sync.aligned.m8n8.x2.trans.shared.b16 [%0], {%1, %2};" ::"r"(shared_address(row)),
                 "r"(words[0]), "r"(words[1])
                 : "memory");
  } else {
    asm volatile(
        "stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(shared_address(row)),
        "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3])
        : "memory");
  }
#else
  using Words = Vector<u32, count>;
  const convtune::host::WarpValues<Words> lanes(*reinterpret_cast<const Words*>(words));
  const unsigned lane = convtune_thread->lane;
  if (lane >= 8 * count) return;
  u16 values[8];
  for (int i = 0; i < 8; ++i) values[i] = lanes[4 * i + lane % 8 / 2].words[lane / 8] >> lane % 2 * 16;
  convtune_thread->hopper->store_operand(row, values);
#endif
}

#ifdef __CUDACC__
#define CONVTUNE_ORDERING(instruction, on_host, ...) asm volatile(instruction ::__VA_ARGS__ : "memory")
#else
#define CONVTUNE_ORDERING(instruction, on_host, ...) convtune_thread->hopper->on_host
#endif

INLINE void publish_operands() { CONVTUNE_ORDERING("fence.proxy.async.shared::cta;", publish_operands()); }

// A group of products lies between these two.
INLINE void begin_products() { CONVTUNE_ORDERING("wgmma.fence.sync.aligned;", begin_products()); }
INLINE void commit_products() { CONVTUNE_ORDERING("wgmma.commit_group.sync.aligned;", commit_products()); }

// Waits until at most `groups_left` of the warp's groups are unfinished.
template <int groups_left>
INLINE void wait_products() {
  CONVTUNE_ORDERING("wgmma.wait_group.sync.aligned %0;", wait_products(groups_left), "n"(groups_left));
}

// For all threads of a warpgroup, which then have so many. One that grows waits for another to shrink.
template <int registers, bool grows>
INLINE void set_registers() {
#ifdef __CUDACC__
  if constexpr (grows) asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(registers));
  if constexpr (!grows) asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(registers));
#endif
}

// Calls visit.operator()<i>() for each i from `first` up to `end`.
template <int first, int end, class Visit>
INLINE void for_each_constant(Visit visit) {
  if constexpr (end - first == 1) {
    visit.template operator()<first>();
  } else {
    for_each_constant<first, (first + end) / 2>(visit);
    for_each_constant<(first + end) / 2, end>(visit);
  }
}

#ifdef __CUDACC__
namespace warpgroup_detail {

// An instruction names up to 128 registers, which no list of asm operands can do for every width. So the sums
// are registers of PTX with names of their own, and the instruction's text is put together here.
struct Text {
  char letters[1024]{};
  int length = 0;

  constexpr Text& operator<<(const char* more) {
    while (*more != 0) letters[length++] = *more++;
    return *this;
  }
  constexpr Text& operator<<(int number) {
    if (number >= 10) *this << number / 10;
    letters[length++] = '0' + number % 10;
    return *this;
  }
};

template <class T, class U, int width, int first>
constexpr Text instruction = [] {
  Text text;
  text << "wgmma.mma_async.sync.aligned.m64n" << width;
  if (is_same<T, E4M3>) {
    text << "k32.f32.e4m3.e4m3";
  } else if (sizeof(T) == 1) {
    text << "k32.s32" << (is_same<T, I8> ? ".s8" : ".u8") << (is_same<U, I8> ? ".s8" : ".u8");
  } else {
    text << (is_same<T, Half>     ? "k16.f32.f16.f16"
             : is_same<T, BFloat> ? "k16.f32.bf16.bf16"
                                  : "k8.f32.tf32.tf32");
  }
  for (int i = 0; i < width / 2; ++i) text << (i == 0 ? " {sum" : ",sum") << first + i;
  return text << "}";
}();

// asm takes a text only as an array of its own.
template <const Text& text, int... i>
struct Letters : Letters<text, i..., (sizeof...(i) + i)...> {};
template <const Text& text, int... i>
requires(sizeof...(i) > text.length) struct Letters<text, i...> {
  static constexpr char array[] = {(i < text.length ? text.letters[i] : ' ')...};
};

}  // namespace warpgroup_detail
#endif

// The f32 sums of `count` products of 64 rows by `width` columns, in T: Half, BFloat, or float for tf32.
// Or their exact sums, where T and the second operand's U are each I8 or U8; only read() rounds those.
// Sums of E4M3 keep only 14 bits, so a kernel moves them to f32 after every few products.
// A kernel makes one, outside any loop. With g = lane / 4 and t = lane % 4, a thread's i-th sum of a product
// is at row 16 * warp + g + 8 * (i / 2 % 2) and column 8 * (i / 4) + 2 * t + i % 2.
template <class T, int width, int count, class U = T>
class WarpgroupSums {
 public:
  static constexpr bool of_integers = is_same<T, I8> || is_same<T, U8>;
  static constexpr int per_product = width / 2;
  using Values = float[count][per_product];

#ifdef __CUDACC__
  INLINE WarpgroupSums() {
    if constexpr (of_integers) asm volatile(".reg .s32 sum<%0>;" ::"n"(count * per_product));
    if constexpr (!of_integers) asm volatile(".reg .f32 sum<%0>;" ::"n"(count * per_product));
  }

  INLINE void clear() {
    for_each_constant<0, count * per_product>([&]<int i>() {
      if constexpr (of_integers) asm volatile("mov.s32 sum%0, 0;" ::"n"(i));
      if constexpr (!of_integers) asm volatile("mov.f32 sum%0, 0f00000000;" ::"n"(i));
    });
  }

  // Adds a[row, depth] * b[column, depth] over 32 bytes of depth, to the first so many columns.
  template <int product, int columns = width, class A, class B>
  INLINE void add(const A& a, const B& b) {
    using Instruction =
        warpgroup_detail::Letters<warpgroup_detail::instruction<T, U, columns, product * per_product>, 0>;
    if constexpr (of_integers) {
      asm volatile("%0, %1, %2, 1;" ::"C"(Instruction::array), "l"(a.descriptor()), "l"(b.descriptor()));
    } else if constexpr (sizeof(T) == 2) {
      asm volatile("%0, %1, %2, 1, 1, 1, %3, %4;" ::"C"(Instruction::array), "l"(a.descriptor()),
                   "l"(b.descriptor()), "n"(int{A::transposed}), "n"(int{B::transposed}));
    } else {
      asm volatile("%0, %1, %2, 1, 1, 1;" ::"C"(Instruction::array), "l"(a.descriptor()),
                   "l"(b.descriptor()));
    }
  }

  // In place of clear() and add(), for E4M3.
  template <int product, class A, class B>
  INLINE void start(const A& a, const B& b) {
    using Instruction =
        warpgroup_detail::Letters<warpgroup_detail::instruction<T, U, width, product * per_product>, 0>;
    asm volatile("%0, %1, %2, 0, 1, 1;" ::"C"(Instruction::array), "l"(a.descriptor()), "l"(b.descriptor()));
  }

  template <int product, class B>
  INLINE void add_fragment(const Fragment& a, const B& b) {
    using Instruction =
        warpgroup_detail::Letters<warpgroup_detail::instruction<T, U, width, product * per_product>, 0>;
    const u32* const w = a.words;
    if constexpr (sizeof(T) == 2) {
      asm volatile("%0, {%1, %2, %3, %4}, %5, 1, 1, 1, %6;" ::"C"(Instruction::array), "r"(w[0]), "r"(w[1]),
                   "r"(w[2]), "r"(w[3]), "l"(b.descriptor()), "n"(int{B::transposed}));
    } else {
      asm volatile("%0, {%1, %2, %3, %4}, %5, 1, 1, 1;" ::"C"(Instruction::array), "r"(w[0]), "r"(w[1]),
                   "r"(w[2]), "r"(w[3]), "l"(b.descriptor()));
    }
  }

  template <int product>
  INLINE void add_to(Values& values) const {
    for_each_constant<0, per_product>([&]<int i>() {
      asm volatile("add.f32 %0, %0, sum%1;" : "+f"(values[product][i]) : "n"(product * per_product + i));
    });
  }

  // Both are for the first so many columns, which stand at `first` among the values. No product is in flight.
  template <int first = 0, int columns = width>
  INLINE void read(Values& values) const {
    for_each_constant<0, count * columns / 2>([&]<int n>() {
      constexpr int product = n / (columns / 2), i = n % (columns / 2);
      float& value = values[product][first / 2 + i];
      if constexpr (of_integers) {
        asm volatile("cvt.rn.f32.s32 %0, sum%1;" : "=f"(value) : "n"(product * per_product + i));
      } else {
        asm volatile("mov.f32 %0, sum%1;" : "=f"(value) : "n"(product * per_product + i));
      }
    });
  }
  template <int first, int columns>
  INLINE void write(const Values& values) {
    for_each_constant<0, count * columns / 2>([&]<int n>() {
      constexpr int product = n / (columns / 2), i = n % (columns / 2);
      asm volatile("mov.f32 sum%1, %0;" ::"f"(values[product][first / 2 + i]),
                   "n"(product * per_product + i));
    });
  }
#else
  void clear() { __builtin_memset(values_, 0, sizeof(values_)); }

  template <int product, int columns = width, class A, class B>
  void add(const A& a, const B& b) {
    static_assert(sizeof(T) == 2 || (!A::transposed && !B::transposed));
    convtune_thread->hopper->multiply({values_[product],
                                       columns,
                                       {type<T>, type<U>},
                                       {a.descriptor(), b.descriptor()},
                                       {A::transposed, B::transposed}});
  }

  template <int product, class A, class B>
  void start(const A& a, const B& b) {
    __builtin_memset(values_[product], 0, sizeof(values_[product]));
    add<product>(a, b);
  }

  template <int product, class B>
  void add_fragment(const Fragment& a, const B& b) {
    static_assert(sizeof(T) == 2 || !B::transposed);
    convtune_thread->hopper->multiply(
        {values_[product], width, {type<T>, type<U>}, {0, b.descriptor()}, {false, B::transposed}, a.words});
  }

  template <int product>
  void add_to(Values& values) const {
    for (int i = 0; i < per_product; ++i) values[product][i] += values_[product][i];
  }

  template <int first = 0, int columns = width>
  void read(Values& values) const {
    for (int product = 0; product < count; ++product) {
      for (int i = 0; i < columns / 2; ++i) {
        const float held = values_[product][i];
        values[product][first / 2 + i] = of_integers ? static_cast<int>(__float_as_uint(held)) : held;
      }
    }
  }
  template <int first, int columns>
  void write(const Values& values) {
    for (int i = 0; i < count; ++i)
      __builtin_memcpy(values_[i], values[i] + first / 2, columns / 2 * sizeof(float));
  }

 private:
  using ProductType = convtune::host::ProductType;
  template <class V>
  static constexpr ProductType type = is_same<V, Half>     ? ProductType::f16
                                      : is_same<V, BFloat> ? ProductType::bf16
                                      : is_same<V, E4M3>   ? ProductType::e4m3
                                      : is_same<V, I8>     ? ProductType::i8
                                      : is_same<V, U8>     ? ProductType::u8
                                                           : ProductType::tf32;
  Values values_;
#endif
};
