// The host device must fail the kernels that a GPU would, or might.
#include <gmock/gmock.h>

#include <cstring>
#include <numeric>
#include <vector>

#include "base/error.h"
#include "base/files.h"
#include "device/compiler.h"
#include "device/kernel_cache.h"
#include "device/open_device.h"
#include "variants/registry.h"

namespace convtune {
namespace {

constexpr int threads = 64;

CompileJob job_of(const std::string& body, int64_t constant = 0) {
  FileSet files = builtin_kernel_files();
  files["test.cu"] =
      "#include \"constants.h\"\n#include \"device/kernel/memory.cuh\"\n#include \"device/kernel/warp.cuh\"\n"
      "#include \"device/kernel/overlap.cuh\"\n"
      "struct Args { float* data; };\nDEFINE_KERNEL(test, Args, 64, 1) {\n"
      "  float* data = args.data; float* shared = shared_memory<float>(); const int i = threadIdx.x;\n" +
      body + "\n}\n";
  return make_job({"test.cu", {{"config.value", constant}}}, files, "host");
}

// Launches the body twice as one block, each time on 0, 1, 2, ..., and returns both results.
std::vector<std::vector<float>> run_twice(const std::string& body, bool overlaps = false) {
  const auto device = open_device("host");
  const auto module = device->load(compile(job_of(body)));
  std::vector<std::vector<float>> results(2, std::vector<float>(threads));
  for (auto& values : results) {
    const Buffer buffer = device->allocate(4 * threads, 256);
    std::byte* data = buffer.get();
    std::iota(values.begin(), values.end(), 0.0F);
    std::memcpy(data, values.data(), 4 * threads);
    module->kernel("test").launch(
        {.block = {threads, 1, 1}, .shared_bytes = 4 * threads, .overlaps = overlaps}, &data, nullptr);
    std::memcpy(values.data(), data, 4 * threads);
  }
  return results;
}

TEST(HostDevice, AMissingBarrierShowsInOneOfTwoLaunches) {
  const auto with = run_twice("shared[i] = data[i]; __syncthreads(); data[i] = shared[0] + 1;");
  EXPECT_EQ(with, std::vector(2, std::vector<float>(threads, 1)));
  const auto without = run_twice("shared[i] = data[i]; data[i] = shared[0] + 1;");
  EXPECT_EQ(without[0], with[0]);
  EXPECT_NE(without[1], with[1]);
}

TEST(HostDevice, AnAsynchronousCopyLandsOnlyWhenWaitedFor) {
  const std::string copy = "copy_async<4>(shared + i, data + i); commit_copies(); ";
  EXPECT_EQ(run_twice(copy + "wait_copies<0>(); data[i] = shared[i] * 2;")[0][21], 42);
  EXPECT_NE(run_twice(copy + "wait_copies<1>(); data[i] = shared[i] * 2;")[0][21], 42);
}

TEST(HostDevice, ShufflesStayWithinAWarp) {
  const auto sums = run_twice("data[i] = sum_across_lanes<32>(data[i]);")[1];
  EXPECT_EQ(sums[5], 496);
  EXPECT_EQ(sums[63], 1520);
}

TEST(HostDevice, FaultsAreErrorsAndTheDeviceGoesOn) {
  EXPECT_THROW(run_twice("data[i] = load_global<1>(data + i + 1)[0];"), DeviceError);
  EXPECT_THROW(run_twice("shared[i + 1] = 0;"), DeviceError);
  EXPECT_THROW(run_twice("if (i % 2) __syncthreads(); else data[i] = shuffle(1.0f, 0);"), DeviceError);
  EXPECT_EQ(run_twice("data[i] = 7;")[0][63], 7);
}

TEST(HostDevice, AKernelThatOverlapsMustWaitBeforeItTouchesGlobalMemory) {
  const auto fails = [](const std::string& body, const std::string& message) {
    EXPECT_THAT([&] { run_twice(body, true); },
                testing::ThrowsMessage<DeviceError>(testing::HasSubstr(message)))
        << body;
  };
  const std::string wait = "wait_for_earlier_kernels();",
                    early = "global memory before wait_for_earlier_kernels()";
  const std::string twice = "store_global(data + i, load_global<1>(data + i / 2 * 2));";
  EXPECT_EQ(run_twice("prefetch_to_l2(data); if (i == 9) return;" + wait + twice + "let_next_kernel_start();",
                      true)[1][7],
            6);
  fails("shared[i] = load_global<1>(data)[0];" + wait, early);
  fails("store_global(data, Vector<float, 1>{});" + wait, early);
  fails("copy_async<4>(shared + i, data + i);" + wait, early);
  fails("if (i != 40) " + wait + twice, early + " in thread 40");
  fails("let_next_kernel_start();" + wait, "let_next_kernel_start() before");
  fails("", "no thread calls wait_for_earlier_kernels()");
}

TEST(HostDeviceDeathTest, AMisalignedVectorLoadTraps) {
  EXPECT_DEATH(run_twice("data[i] = load_global<4>(data + 1)[0];"), "");
}

TEST(Compiler, TheHashCoversConstantsIncludesAndTarget) {
  const CompileJob job = job_of("");
  CompileJob edited = job, for_gpu = job;
  edited.files.at("device/kernel/portable.cuh") += " ";
  for_gpu.architecture = "sm_80";
  EXPECT_EQ(job_hash(job), job_hash(job_of("")));
  for (const CompileJob& other : {job_of("", 1), edited, for_gpu}) EXPECT_NE(job_hash(job), job_hash(other));
  EXPECT_FALSE(job.files.contains("variants/naive/naive.cu"));
}

TEST(Compiler, AConstantsNameCannotCarryCode) {
  EXPECT_THROW(
      make_job({"variants/naive/naive.cu", {{"spec.x = 1; int y", 1}}}, builtin_kernel_files(), "host"),
      BuildError);
}

TEST(Compiler, ADamagedCacheEntryIsCompiledAgain) {
  const CompileJob job = job_of("data[i] = 1;");
  const std::string size = std::to_string(compile(job).size()), hash = job_hash(job);
  const auto entry = kernel_cache_folder() / hash.substr(0, 2) / hash;
  write_file(entry, read_file(entry).substr(0, 100));
  EXPECT_EQ(find_cached_kernel(hash), std::nullopt);
  EXPECT_EQ(std::to_string(compile(job).size()), size);
  EXPECT_NE(find_cached_kernel(hash), std::nullopt);
}

}  // namespace
}  // namespace convtune
