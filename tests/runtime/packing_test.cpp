// Packing many layers in one launch must give what each Plan's own packing kernel gives.

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <cmath>
#include <random>

#include "ops/convert.h"
#include "ops/spec.h"
#include "runtime/packing/gather_table.h"
#include "runtime/packing/packed_batch.h"
#include "tests/support/on_each_device.h"
#include "variants/registry.h"

namespace convtune::test {
namespace {

using Kind = PackingMap::Kind;

class Packing : public OnEachDevice {
 protected:
  void SetUp() override {
    OnEachDevice::SetUp();
    if (device != nullptr) kernels = std::make_shared<PackKernels>(*device);
  }

  Handle load(const std::string& name, const std::string& spec,
              const FileSet& files = builtin_kernel_files()) {
    const Variant& variant = find_variant(name);
    const Target target{parse_spec(spec), device->info()};
    Plan plan = variant.plan(target, variant.configs(target, device).configs.at(0));
    compile_modules(plan, files);
    const std::shared_ptr<Device> borrowed(device, [](Device*) {});
    return untuned_handle(borrowed, Executable(plan, target.problem, *device, &files), {});
  }

  std::shared_ptr<PackingMap> map_of(const Handle& handle, DType type, WeightLayout layout) {
    const Allocate allocate = [&](int64_t bytes) { return device->allocate(bytes, 256); };
    return std::make_shared<PackingMap>(handle, type, layout, kernels, allocate, device->stream());
  }

  Buffer upload(DType type, const std::vector<double>& values) {
    Buffer buffer = device->allocate(std::ssize(values) * size_of(type), 256);
    device->upload(buffer.get(), encode(type, values), device->stream());
    return buffer;
  }

  // Packs other weights than the map has seen, both ways.
  void expect_own_kernels_bytes(const std::shared_ptr<PackingMap>& map, DType type, WeightLayout layout) {
    const Handle::State& state = state_of(map->handle());
    std::vector<double> values(state.problem().weight_elements());
    std::mt19937 random(1);
    for (double& value : values) value = std::ldexp(random(), -32) * 200 - 100;
    const Buffer source = upload(type, values), own = device->allocate(state.packed_weight_bytes());
    state.pack_weights({source.get(), type, layout}, own.get(), device->stream());

    const PackedBatch batch(std::vector{PackedBatch::Layer{map}});
    const Buffer arena = device->allocate(batch.arena_bytes(), 256);
    batch.pack(std::array<const void*, 1>{source.get()}, arena.get(), device->stream());
    const Buffer& packed = map->kind() == Kind::identity ? source : arena;
    EXPECT_TRUE(device->download(packed.get(), state.packed_weight_bytes(), device->stream()) ==
                device->download(own.get(), state.packed_weight_bytes(), device->stream()));
  }

  std::shared_ptr<PackKernels> kernels;
};

TEST_P(Packing, EveryFamilysLayoutIsAGather) {
  for (const auto& [variant, spec] : std::vector<std::pair<std::string, std::string>>{
           {"direct.fma", "conv c=12 in=16x16 k=12 filter=3 dtype=f16"},
           {"direct.fma", "conv c=12 in=16x16 k=12 filter=3 dtype=tf32"},
           {"depthwise.slide", "conv c=24 in=16x16 k=24 groups=24 filter=3 dtype=bf16"},
           {"depthwise.toeplitz", "conv c=8 in=32x32 k=8 groups=8 filter=5 pad=2 dtype=f16 layout=nchw"},
           {"patch.shifted", "conv c=32 in=32x32 k=32 filter=3 pad=1 dtype=f16"},
           {"igemm.pointwise", "conv c=32 in=16x16 k=24 dtype=tf32"},
           {"igemm.tiled", "deconv c=64 in=8x8 k=40 filter=3 stride=2 dtype=bf16"},
           {"wgmma.pixel_rows", "conv c=40 in=8x8 k=24 filter=3 dtype=tf32"}}) {
    if (!find_variant(variant).supports({parse_spec(spec), device->info()}) && variant.starts_with("wgmma."))
      continue;  // not sm_90
    const Handle handle = load(variant, spec);
    const DType own = parse_spec(spec).input().type;
    for (const auto& [type, layout] :
         {std::pair(own, WeightLayout::kcrs), {own, WeightLayout::krsc}, {DType::f32, WeightLayout::krsc}}) {
      SCOPED_TRACE(fmt::format("{} {} from {}", variant, spec, name_of(type)));
      const auto map = map_of(handle, type, layout);
      EXPECT_EQ(map->kind(), Kind::gather);
      expect_own_kernels_bytes(map, type, layout);
    }
  }
}

TEST_P(Packing, WeightsThatArePackedAlreadyTakeNoRoom) {
  const Handle handle = load("naive", "conv c=3 in=8 k=5 filter=3 dtype=f16");
  const auto map = map_of(handle, DType::f16, WeightLayout::rsck);
  EXPECT_EQ(map->kind(), Kind::identity);
  EXPECT_EQ(map->packed_bytes(), 0);
  expect_own_kernels_bytes(map, DType::f16, WeightLayout::rsck);
  EXPECT_EQ(map_of(handle, DType::bf16, WeightLayout::rsck)->kind(), Kind::gather);
}

TEST_P(Packing, WgmmaReadsAPointwiseLayersWeightsInPlace) {
  const std::string spec = "conv c=72 in=8x8 k=128 dtype=bf16";
  for (const char* variant : {"wgmma.pixel_rows", "wgmma.column_rows"}) {
    if (!find_variant(variant).supports({parse_spec(spec), device->info()})) GTEST_SKIP() << "needs sm_90";
    EXPECT_EQ(map_of(load(variant, spec), DType::bf16, WeightLayout::kcrs)->kind(), Kind::identity);
  }
}

TEST_P(Packing, QuantisingPutsWholeCellsInPlace) {
  const std::string types = " dtype=e4m3 out_dtype=bf16 x_scale=1 scale=1";
  for (const auto& [spec, kind] : {std::pair("conv c=64 in=8x8 k=64 filter=3", Kind::identity),
                                   {"deconv c=64 in=8x8 k=64 filter=4 stride=2 pad=1", Kind::identity},
                                   {"conv c=576 in=8x8 k=60 filter=3", Kind::gather}}) {
    SCOPED_TRACE(spec);
    if (!find_variant("wgmma.pixel_rows").supports({parse_spec(spec + types), device->info()}))
      GTEST_SKIP() << "needs sm_90";
    const auto map = map_of(load("wgmma.pixel_rows", spec + types), DType::bf16, WeightLayout::krsc);
    EXPECT_EQ(map->kind(), kind);
    std::vector<double> values(map->source_elements());
    std::mt19937 random(1);
    for (double& value : values) value = std::ldexp(random(), -31) - 1;
    const Buffer source = upload(DType::bf16, values), plain = device->allocate(map->packed_bytes(), 256);
    const PackedBatch batch(std::vector{PackedBatch::Layer{map}});
    const Buffer arena = device->allocate(batch.arena_bytes(), 256);
    batch.pack(std::array<const void*, 1>{source.get()}, arena.get(), device->stream());

    Fp8WeightsJob job = map->quantizing(source.get(), plain.get());
    job.cell_places = nullptr;
    kernels->quantize({&job, 1}, false, device->stream());
    const Handle::State& state = state_of(map->handle());
    if (!state.problem().is_transposed()) {
      const auto rounded =
          decode(DType::e4m3, device->download(job.quantized, std::ssize(values), device->stream()));
      const auto scales =
          decode(DType::f32, device->download(job.scales, int64_t{4} * job.out_channels, device->stream()));
      double worst = 0;
      for (std::size_t i = 0; i < values.size(); ++i)
        worst = std::max(worst, std::abs(rounded[i] * scales[i * scales.size() / values.size()] - values[i]));
      EXPECT_LT(worst, 0.04);  // half a step below 448, and bf16's rounding
    }
    const Buffer own = device->allocate(state.packed_weight_bytes());
    const auto layout = state.problem().is_transposed() ? WeightLayout::rsck : WeightLayout::krsc;
    state.pack_weights({job.quantized, DType::e4m3, layout}, own.get(), device->stream());
    EXPECT_TRUE(device->download(arena.get(), state.packed_weight_bytes(), device->stream()) ==
                device->download(own.get(), state.packed_weight_bytes(), device->stream()));
  }
}

TEST(GatherTable, ReadsATransposedSourceInOrderAndInTheWidestUnits) {
  constexpr int side = 256;
  Positions transposed(side * side), swapped(side * side);
  for (int i = 0; i < side * side; ++i) transposed[i] = i % side * side + i / side, swapped[i] = i ^ 8;
  EXPECT_EQ(gather_table(swapped, 2, true).unit, PackUnit::cell);
  EXPECT_EQ(gather_table(swapped, 2, false).unit, PackUnit::element);
  const auto [words, unit] = gather_table(transposed, 2, true);
  EXPECT_EQ(unit, PackUnit::element);
  // The first load of a warp takes two runs of 16 adjacent elements.
  for (int lane = 0; lane < 32; ++lane)
    EXPECT_EQ(words.at(words[1] + 8 * lane), lane % 2 * 8 * side + lane / 2);
}

TEST_P(Packing, AKernelThatChangesValuesRunsItself) {
  // The first leaves the probe's positive digits as they are.
  for (const std::string change : {"fabsf", "2 *"}) {
    FileSet files = builtin_kernel_files();
    std::string& text = files.at("variants/naive/weights.cuh");
    const std::string call = "source_weight(args, k, channel, i, r, s)";
    text.replace(text.find(call), call.size(), fmt::format("{}({})", change, call));
    const auto map =
        map_of(load("naive", "conv c=3 in=8 k=5 filter=3", files), DType::f32, WeightLayout::kcrs);
    EXPECT_EQ(map->kind(), Kind::own_kernel);
    expect_own_kernels_bytes(map, DType::f32, WeightLayout::kcrs);
  }
}

TEST_P(Packing, MoreLayersThanOneLaunchHoldsGetTheirOwnVectors) {
  const Handle handle = load("naive", "conv c=1 in=1 k=3 scale=1 bias=1 act=prelu");
  const std::vector<ChannelStep> steps{{VectorOp::subtract, DType::f16, true},
                                       {VectorOp::divide_by_root, DType::bf16, true, 1},
                                       {VectorOp::multiply, std::nullopt, false, 6},
                                       {VectorOp::divide, DType::f32, false},
                                       {VectorOp::add, DType::f32, true},
                                       {.type = DType::f32, .tensor = "slopes"}};
  constexpr int count = 100;
  const PackedBatch batch(
      std::vector(count, PackedBatch::Layer{map_of(handle, DType::f16, WeightLayout::kcrs), steps}));
  const Buffer mean = upload(DType::f16, {1, 2, 1000}), variance = upload(DType::bf16, {0, 3, 15});
  const Buffer three = upload(DType::f32, {3}), slope = upload(DType::f32, {0.5});
  std::vector<Buffer> own;
  std::vector<const void*> sources;
  for (int i = 0; i < count; ++i) {
    const void* weights = own.emplace_back(upload(DType::f16, {1.0 * i, 2.0 * i, 0})).get();
    const void* shift = own.emplace_back(upload(DType::f32, {2, 2.0 + i, 0})).get();
    sources.insert(sources.end(), {weights, mean.get(), variance.get(), three.get(), shift, slope.get()});
  }
  const Buffer arena = device->allocate(batch.arena_bytes(), 256);
  batch.pack(sources, arena.get(), device->stream());

  const Buffer input = upload(DType::f32, {1}), output = device->allocate(12);
  for (int i = 0; i < count; ++i) {
    batch.run(i, handle, sources[6 * i], arena.get(), {.input = input.get(), .output = output.get()},
              device->stream());
    EXPECT_EQ(decode(DType::f32, device->download(output.get(), 12, device->stream())),
              (std::vector<double>{2.0 * i, 3.0 * i, -250}));
  }
  EXPECT_THROW(batch.pack(std::span(sources).first(6), arena.get(), device->stream()), InputError);
  const Handle other = load("naive", "conv c=1 in=1 k=3 scale=1 bias=1 act=prelu");
  EXPECT_THROW(
      batch.run(0, other, sources[0], arena.get(), {.input = input.get(), .output = output.get()}, nullptr),
      InputError);
}

TEST_P(Packing, AnActivationGetsItsVectorByNameOnEitherSide) {
  const Handle handle = load("naive", "conv c=2 in=1 k=1 in_act=snake act=snake");
  const auto map = map_of(handle, DType::f16, WeightLayout::kcrs);
  const PackedBatch batch({{map,
                            {{.type = DType::f16, .per_channel = true, .tensor = "in_alpha"},
                             {.number = 2, .tensor = "alpha"}}}});
  const Buffer weights = upload(DType::f16, {1, 2}), in_alpha = upload(DType::f16, {0.5, 3});
  const Buffer input = upload(DType::f32, {1, 1}), output = device->allocate(4),
               arena = device->allocate(batch.arena_bytes(), 256);
  batch.pack(std::array<const void*, 2>{weights.get(), in_alpha.get()}, arena.get(), device->stream());
  batch.run(0, handle, weights.get(), arena.get(), {.input = input.get(), .output = output.get()},
            device->stream());
  const auto snake = [](double z, double alpha) { return z + std::pow(std::sin(alpha * z), 2) / alpha; };
  EXPECT_NEAR(decode(DType::f32, device->download(output.get(), 4, device->stream()))[0],
              snake(snake(1, 0.5) + 2 * snake(1, 3), 2), 1e-5);
  EXPECT_THROW(PackedBatch({{map, {{.tensor = "slopes"}}}}), InputError);
}

INSTANTIATE_ON_EACH_DEVICE(Packing);

}  // namespace
}  // namespace convtune::test
