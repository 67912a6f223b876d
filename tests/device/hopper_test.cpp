// The instructions of sm_90. The host device and a GPU must both give what the formulas here say, and the
// host device must fail the kernels that a GPU might.
#include <fmt/core.h>
#include <gmock/gmock.h>

#include <cmath>
#include <vector>

#include "device/compiler.h"
#include "ops/convert.h"
#include "tests/support/on_each_device.h"
#include "variants/registry.h"

namespace convtune::test {
namespace {

constexpr const char* preamble = R"(
#include "device/kernel/bulk_copy.cuh"
#include "device/kernel/warpgroup.cuh"
  struct Shared { unsigned char bytes[65536]; PhaseBarrier barrier; };
  KERNEL_OF(test, 128, 1, const unsigned char* in, float* out, MAP_ARGUMENT map) {
    auto& [bytes, barrier] = swizzled_shared_as<Shared, sizeof(Shared)>();
    const int i = threadIdx.x;
    if (i == 0) barrier.init(1);
    publish_barriers();
)";
constexpr int shared_bytes = 65536, input_elements = 32768, output_elements = 16384;

// Small whole numbers, so that every sum is exact.
double value_at(int64_t element) { return static_cast<double>(element * element / 3 % 251 % 15 - 7); }

int64_t swizzled(int64_t offset, int64_t row_bytes) {
  return offset ^ ((offset >> 7) & (row_bytes / 16 - 1)) << 4;
}

class Hopper : public OnEachDevice {
 protected:
  void SetUp() override {
    OnEachDevice::SetUp();
    if (!IsSkipped() && !device->info().is_host() && device->info().compute_capability != 90)
      GTEST_SKIP() << "the GPU is not sm_90";
  }

  // Returns the bytes of `out`.
  std::string run(const std::string& body, DType type = DType::f16, unsigned cluster = 1) {
    FileSet files = builtin_kernel_files();
    files["test.cu"] = preamble + body + "\n}\n";
    const auto module = device->load(compile(make_job({"test.cu"}, files, device->info().architecture())));
    std::vector<double> values(input_elements);
    for (int at = 0; at < input_elements; ++at) values[at] = value_at(at);
    const Buffer input = device->allocate(input_elements * size_of(type), 256),
                 output = device->allocate(4 * output_elements);
    device->upload(input.get(), encode(type, values), device->stream());
    const Kernel& kernel = module->kernel("test");
    const void *in = tensor.start = input.get(), *out = output.get();
    const TensorMap map = kernel.map_of(tensor);
    const std::array<const void*, 3> arguments{&in, &out, &map};
    kernel.launch(
        {.grid = {cluster, 1, 1}, .block = {128, 1, 1}, .shared_bytes = shared_bytes + 8, .cluster = cluster},
        arguments, device->stream());
    return device->download(out, 4 * output_elements, device->stream());
  }

  // Its axes are in no order of their strides, and one is broadcast.
  BoxedTensor tensor{nullptr,         2,   {76, 9, 2, 3, 4}, {0, 160, 0, 8000, 1600}, {16, 6, 2, 2, 3},
                     {1, 2, 1, 1, 1}, true};
};

TEST_P(Hopper, ABoxLandsSwizzledByItsAddressWithZerosOutsideTheTensor) {
  for (const auto& [type, row_bytes] : {std::pair(DType::f16, 32),
                                        {DType::f16, 64},
                                        {DType::f16, 128},
                                        {DType::f32, 128},
                                        {DType::f16, 48}}) {
    tensor.is_swizzled = row_bytes != 48;
    const int size = tensor.element_bytes = static_cast<int>(size_of(type));
    tensor.box[0] = static_cast<std::int16_t>(row_bytes / size);
    tensor.extents[0] = 152 / size;
    const std::array corner{128 / size, -1, 0, 2, -1};
    const int start = 384, box_bytes = 72 * row_bytes;
    const auto landed = decode(type, run(fmt::format(R"(
        if (i == 0) barrier.arrive_expecting({}), copy_box(bytes + {}, map, {{{}, -1, 0, 2, -1}}, barrier);
        barrier.wait(0);
        for (int at = i; at < 4096; at += 128) out[at] = reinterpret_cast<float*>(bytes)[at];)",
                                                     box_bytes, start, corner[0]),
                                         type));
    for (int element = 0; element < box_bytes / size; ++element) {
      int64_t rest = element, offset = 0;
      bool is_inside = true;
      for (int axis = 0; axis < BoxedTensor::rank; rest /= tensor.box[axis++]) {
        const int64_t at = corner[axis] + rest % tensor.box[axis] * tensor.steps[axis];
        is_inside = is_inside && at >= 0 && at < tensor.extents[axis];
        offset += axis == 0 ? at : at * tensor.stride_bytes[axis] / size;
      }
      ASSERT_EQ(landed[swizzled(start + element * size, tensor.is_swizzled ? row_bytes : 16) / size],
                is_inside ? value_at(offset) : 0)
          << "element " << element << " in rows of " << row_bytes;
    }
  }
}

struct Operand {
  int row_bytes, start;
  int pitch;  // from one run of eight rows to the next, or from one slab to the next
  bool is_slabs = false;

  std::string text() const {
    return is_slabs ? fmt::format("SlabMatrix<{}, {}>(bytes) + {}", pitch, row_bytes, start)
                    : fmt::format("RowMatrix<{}, {}>(bytes) + {}", row_bytes, pitch, start);
  }
  double at(int index, int depth, int size) const {
    const int offset = is_slabs
                           ? index * size / row_bytes * pitch + depth * row_bytes + index * size % row_bytes
                           : index / 8 * pitch + index % 8 * row_bytes + depth * size;
    return value_at(swizzled(start + offset, row_bytes) / size);
  }
};

const char* name_in_kernels(DType type) {
  return type == DType::f16 ? "Half" : type == DType::bf16 ? "BFloat" : "float";
}

// The row and the column, if each thread's first sums come before all their second ones.
std::pair<int, int> place_of_sum(int at) {
  const int thread = at % 128, j = at / 128;
  return {thread / 32 * 16 + thread % 32 / 4 + j / 2 % 2 * 8, j / 4 * 8 + thread % 4 * 2 + j % 2};
}

TEST_P(Hopper, AnOperandMayStartAtAnyRowAndHaveAnyPitch) {
  struct Case {
    DType type;
    int width;
    Operand a, b;
  };
  for (const auto& [type, width, a, b] :
       {Case{DType::f16, 256, {128, 64, 1024}, {128, 11 * 128 + 96, 10 * 128}},
        Case{DType::bf16, 104, {64, 7 * 64 + 32, 13 * 64}, {64, 8192, 512}},
        Case{DType::f16, 8, {32, 3 * 32, 9 * 32}, {32, 5 * 32, 256}},
        Case{DType::f32, 40, {128, 5 * 128, 11 * 128}, {32, 32, 320}},
        Case{DType::f16, 200, {128, 32, 1024}, {128, 8192 + 2048, 4096, true}},
        Case{DType::bf16, 64, {128, 2048, 8192, true}, {64, 16384, 512}}}) {
    const int size = static_cast<int>(size_of(type));
    const auto sums = decode(DType::f32, run(fmt::format(R"(
        if (i == 0) barrier.arrive_expecting(65536), copy_bulk(bytes, in, 65536, barrier);
        barrier.wait(0);
        WarpgroupSums<{0}, {1}, 1> sums;
        sums.clear();
        begin_products();
        sums.add<0>({2}, {3}), sums.add<0>({2}, {3});
        commit_products();
        wait_products<0>();
        decltype(sums)::Values values;
        sums.read(values);
        for (int j = 0; j < sums.per_product; ++j) out[j * 128 + i] = values[0][j];)",
                                                         name_in_kernels(type), width, a.text(), b.text()),
                                             type));
    for (int at = 0; at < 64 * width; ++at) {
      const auto [row, column] = place_of_sum(at);
      double expected = 0;
      for (int depth = 0; depth < 32 / size; ++depth)
        expected += 2 * a.at(row, depth, size) * b.at(column, depth, size);
      ASSERT_EQ(sums[at], expected) << "row " << row << ", column " << column << " of " << width;
    }
  }
}

TEST_P(Hopper, TheFirstOperandMayBeInRegistersAndSlabsMayBeNarrow) {
  for (const auto& [type, width, b] : {std::tuple(DType::f16, 40, Operand{32, 512, 2048, true}),
                                       {DType::bf16, 96, Operand{64, 1024, 4096, true}},
                                       {DType::f32, 24, Operand{128, 32, 1024}}}) {
    const int size = static_cast<int>(size_of(type));
    const auto sums = decode(DType::f32, run(fmt::format(R"(
        if (i == 0) barrier.arrive_expecting(65536), copy_bulk(bytes, in, 65536, barrier);
        barrier.wait(0);
        Fragment a;
        for (int j = 0; j < 4; ++j) {{
          const int row = i / 32 * 16 + i % 32 / 4 + j % 2 * 8;
          a.words[j] = reinterpret_cast<const u32*>(bytes)[row * 8 + j / 2 * 4 + i % 4];
        }}
        WarpgroupSums<{}, {}, 1> sums;
        sums.clear();
        settle(a);
        begin_products();
        sums.add_fragment<0>(a, {});
        commit_products();
        wait_products<0>();
        decltype(sums)::Values values;
        sums.read(values);
        for (int j = 0; j < sums.per_product; ++j) out[j * 128 + i] = values[0][j];)",
                                                         name_in_kernels(type), width, b.text()),
                                             type));
    for (int at = 0; at < 64 * width; ++at) {
      const auto [row, column] = place_of_sum(at);
      double expected = 0;
      for (int depth = 0; depth < 32 / size; ++depth)
        expected += value_at(row * 32 / size + depth) * b.at(column, depth, size);
      ASSERT_EQ(sums[at], expected) << "row " << row << ", column " << column << " of " << width;
    }
  }
}

// Two terms of 256, and in each column thirty of half the size of the last column's.
TEST_P(Hopper, ASumOfE4m3KeepsFourteenBitsOfItsLargestTerm) {
  const auto sums = decode(DType::f32, run(R"(
      float ones[16], small[16];
      for (int j = 0; j < 16; ++j) ones[j] = j == 0 ? 16 : 1, small[j] = j == 0 ? 16 : 0.5f / (1 << i / 2 % 8);
      store_operand(bytes + 16 * i, Vector<E4M3, 16>::from(ones));
      store_operand(bytes + 2048 + 16 * i, Vector<E4M3, 16>::from(small));
      publish_operands();
      __syncthreads();
      WarpgroupSums<E4M3, 8, 1> sums;
      begin_products();
      sums.start<0>(RowMatrix<32>(bytes), RowMatrix<32>(bytes) + 2048);
      commit_products();
      wait_products<0>();
      decltype(sums)::Values values;
      sums.read(values);
      for (int j = 0; j < sums.per_product; ++j) out[j * 128 + i] = values[0][j];)"));
  for (int at = 0; at < 64 * 8; ++at) {
    const double small = std::ldexp(0.5, -place_of_sum(at).second);
    ASSERT_EQ(sums[at], 512 + (small >= 256 * 0x1p-13 ? 30 * small : 0)) << "terms of " << small;
  }
}

TEST_P(Hopper, MatricesAreStoredTransposed) {
  const auto stored = decode(DType::f16, run(R"(
      const auto words = load_global<4>(reinterpret_cast<const u32*>(in) + 4 * i);
      store_operand_transposed<4>(bytes + 16 * (127 - i), words.words);
      store_operand_transposed<2>(bytes + 2048 + 16 * (i / 32 * 16 + i % 16), words.words);
      publish_operands();
      __syncthreads();
      for (int at = i; at < 768; at += 128) out[at] = reinterpret_cast<float*>(bytes)[at];)"));
  for (int at = 0; at < 1024; ++at) {
    const int warp = at / 256, lane = at / 8 % 32, matrix = at % 8 / 2, row = lane % 4 * 2 + at % 2;
    ASSERT_EQ(stored[(127 - 32 * warp - 8 * matrix - row) * 8 + lane / 4], value_at(at));
    if (matrix >= 2) continue;
    ASSERT_EQ(stored[1024 + (16 * warp + 8 * matrix + row) * 8 + lane / 4], value_at(at));
  }
}

TEST_P(Hopper, TheBlocksOfAClusterReadEachOthersMemory) {
  const auto read = decode(DType::f32, run(R"(
      if (i >= 96) return;
      float* own = reinterpret_cast<float*>(bytes) + i;
      *own = 1000 * blockIdx.x + i;
      sync_cluster();
      out[96 * blockIdx.x + i] = load_shared_of_block<1>((blockIdx.x + 1) % 4, own)[0];
      leave_cluster();)",
                                           DType::f16, 4));
  for (int at = 0; at < 4 * 96; ++at) ASSERT_EQ(read[at], (at / 96 + 1) % 4 * 1000 + at % 96);
}

INSTANTIATE_ON_EACH_DEVICE(Hopper);

class StrictHopper : public Hopper {
 protected:
  void expect_fault(const std::string& body, const std::string& message, unsigned cluster = 1) {
    EXPECT_THAT([&] { run(body, DType::f16, cluster); },
                testing::ThrowsMessage<DeviceError>(testing::HasSubstr(message)))
        << body;
  }
  bool gives_nan(const std::string& body) { return std::isnan(decode(DType::f32, run(body))[5]); }

  static std::string copy(int expected, int bytes) {
    return fmt::format("if (i == 0) barrier.arrive_expecting({}), copy_bulk(bytes, in, {}, barrier);",
                       expected, bytes);
  }
  const std::string product = R"(
      WarpgroupSums<Half, 8, 1> sums;
      sums.clear();
      begin_products();
      sums.add<0>(RowMatrix<32>(bytes), RowMatrix<32>(bytes));
      commit_products();)";
  const std::string result = "float values[1][4]; sums.read(values); out[i] = values[0][0];";
};

TEST_P(StrictHopper, DataIsThereOnlyAfterItsWaitOrFence) {
  const std::string copied = copy(2048, 2048), wait = "barrier.wait(0);", done = "wait_products<0>();";
  EXPECT_FALSE(gives_nan(copied + wait + product + done + result));
  EXPECT_TRUE(gives_nan(copied + "__syncthreads();" + product + done + result + wait));
  EXPECT_TRUE(gives_nan(copied + wait + product + "wait_products<1>();" + result + done));
  const std::string stored = "store_operand(bytes + 16 * i, Vector<u32, 4>{});",
                    multiplied = "__syncthreads();" + product + done + result;
  EXPECT_FALSE(gives_nan(stored + "publish_operands();" + multiplied));
  EXPECT_TRUE(gives_nan(stored + multiplied));
}

TEST_P(StrictHopper, AMisusedPipelineIsAnError) {
  const std::string wait = "barrier.wait(0);";
  expect_fault(copy(2048, 1024) + wait, "waits for ever");
  expect_fault(copy(1024, 2048) + wait, "more bytes than it expects");
  expect_fault(copy(1024, 1024), "before its bulk copies have been waited for");
  expect_fault(copy(1024, 1024) + "barrier.arrive_if(i == 0);", "more arrivals");
  expect_fault("reinterpret_cast<PhaseBarrier*>(bytes)->wait(0);", "not initialised");
  expect_fault("if (i == 0) copy_box(bytes + 64, map, {}, barrier);", "misaligned");
  expect_fault("if (i == 0) copy_bulk(bytes, in + 65520, 32, barrier);", "outside a buffer");
  expect_fault(
      copy(2048, 2048) + wait + product + "__syncthreads();" + copy(2048, 2048) + "wait_products<0>();",
      "changed before its product was waited for");
  expect_fault(product, "before its products have been waited for");
  expect_fault(product + "wait_products<0>(); sums.add<0>(RowMatrix<32>(bytes), RowMatrix<32>(bytes));",
               "before begin_products()");
  expect_fault("sync_cluster(); load_shared_of_block<1>(1 - blockIdx.x, reinterpret_cast<float*>(bytes));",
               "a block that has ended", 2);
  tensor.stride_bytes[1] = 168;
  expect_fault("", "a tensor map cannot describe");
}

INSTANTIATE_TEST_SUITE_P(, StrictHopper, testing::Values("host"),
                         [](const auto& test) { return test.param; });

}  // namespace
}  // namespace convtune::test
