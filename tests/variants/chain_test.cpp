// The variants for chains, on known networks and on seeded random chains.
#include <cstdlib>

#include "device/compile_pool.h"
#include "ops/chain/parts.h"
#include "tests/support/on_each_device.h"
#include "tests/support/plans.h"
#include "tests/support/random_chain.h"
#include "tuner/worker/pipeline.h"
#include "tuner/worker/tuning_device.h"

namespace convtune::test {
namespace {

struct Case {
  Problem chain;
  Config config;
};

class Chains : public OnEachDevice {
 protected:
  std::vector<Case> random_cases(const std::string& variant, RandomChains chains, std::size_t on_the_host,
                                 Problem (RandomChains::*next)() = &RandomChains::next) {
    const char* wanted = std::getenv("CONVTUNE_TEST_LAYERS");
    const std::size_t count = wanted != nullptr          ? std::stoul(wanted)
                              : device->info().is_host() ? on_the_host
                                                         : 60;
    std::vector<Case> cases;
    while (cases.size() < count) {
      const Target target{(chains.*next)(), device->info()};
      EXPECT_EQ(find_variant(variant).supports(target).reason(), "") << to_spec(target.problem);
      const std::vector<Config> configs = find_variant(variant).configs(target, nullptr).configs;
      if (!configs.empty()) cases.push_back({target.problem, configs[chains.below(configs.size())]});
    }
    return cases;
  }

  void verify(const std::string& variant, const std::vector<Case>& cases) {
    static CompilePool compilers({convtune_program(), compiler_argument}, usable_cores(), 300);
    const FileSet& files = builtin_kernel_files();
    std::vector<Candidate> candidates;
    std::vector<std::vector<std::shared_future<std::string>>> binaries;
    for (const auto& [chain, config] : cases) {
      candidates.push_back(make_candidate(find_variant(variant), {chain, device->info()}, config, files));
      binaries.push_back(start_compiling(candidates.back(), files, compilers, CompilePool::Urgency::now));
    }
    for (std::size_t i = 0; i < cases.size(); ++i) {
      SCOPED_TRACE(fmt::format("convtune verify '{}' --variant {} --config {}", to_spec(cases[i].chain),
                               variant, to_text(cases[i].config)));
      ASSERT_EQ(candidates[i].refusal, "");
      Plan& plan = candidates[i].plan;
      for (std::size_t m = 0; m < binaries[i].size(); ++m) plan.modules[m].binary = binaries[i][m].get();
      const Executable executable(deserialize(serialize(plan)), cases[i].chain, *device, &files);
      EXPECT_EQ(Verifier(*device, cases[i].chain).find_fault(executable).value_or(""), "");
    }
  }
};

TEST_P(Chains, OfKnownNetworksAreRightOnTiles) {
  const Config small_tiles = parse_config("tile_h=4,tile_w=8,threads=128,blocks=1,rows=2,merged=1");
  verify("chain.tiled",
         {{parse_spec(fsrcnn_spec("in=5x9 dtype=f16")), small_tiles},
          {parse_spec("chain c=3 in=7x9 dtype=bf16 layout=nchw | conv k=16 filter=5 pad=2 bias=1 act=tanh | "
                      "conv k=12 filter=3 pad=1 shuffle=2 bias=1"),
           small_tiles},
          {parse_spec("chain c=16 in=75 dtype=f16 | conv k=16 filter=7 pad=9 dilation=3 in_act=prelu:0.1 "
                      "bias=1 residual=input | "
                      "conv k=16 filter=7 pad=3 in_act=prelu:0.1 bias=1 residual=input"),
           parse_config("tile_h=1,tile_w=64,threads=128,blocks=1,rows=2,merged=1")}});
}

TEST_P(Chains, AreRightWithRowsOfTheLastStageMerged) {
  const std::string start = "chain c=1 in=19x9 dtype=f16 | conv k=16 filter=9 pad=4 bias=1 act=relu | ";
  verify("chain.tiled", {{parse_spec(start + "conv k=1 filter=5 pad=2:1 bias=1"),
                          parse_config("tile_h=2,tile_w=8,threads=128,blocks=1,rows=2,merged=8")},
                         {parse_spec(start + "conv k=4 filter=3 pad=1 shuffle=2 bias=1"),
                          parse_config("tile_h=4,tile_w=8,threads=128,blocks=1,rows=2,merged=2")},
                         {parse_spec(start + "deconv k=1 filter=9 stride=2 pad=4 out_pad=1"),
                          parse_config("tile_h=4,tile_w=8,threads=128,blocks=1,rows=4,merged=2")}});
}

TEST_P(Chains, OfDepthwiseAndPointwiseLayersAreRightOnTiles) {
  const Config config = parse_config("tile_h=4,tile_w=8,threads=128,blocks=1,rows=2,merged=1");
  verify("chain.tiled",
         {{parse_spec("chain c=12 in=7x9 dtype=f16 | conv k=76 bias=1 act=relu6 | "
                      "conv k=76 groups=76 filter=3 pad=1 bias=1 act=relu6 | conv k=12 bias=1 residual=1"),
           config},
          {parse_spec("chain c=12 in=13x11 | conv k=12 groups=12 filter=5 pad=2 stride=2 | conv k=20 bias=1"),
           config}});
}

TEST_P(Chains, OfAnyThinLayersAreRightOnTiles) {
  verify("chain.tiled",
         random_cases("chain.tiled", RandomChains(1, device->info().is_host() ? 4e5 : 1e8), 10));
}

TEST_P(Chains, AroundAnyDepthwiseLayerAreRight) {
  verify("chain.depthwise",
         random_cases("chain.depthwise", RandomChains(3, device->info().is_host() ? 2e6 : 1e8), 10,
                      &RandomChains::next_around_depthwise));
}

// Its last job has fewer groups of columns than the others, in a loop that NVRTC unrolls.
TEST_P(Chains, AroundADepthwiseLayerAreRightWithUnequalJobs) {
  verify("chain.depthwise",
         {{parse_spec("chain n=2 c=8 in=14x14 dtype=bf16 | conv k=144 act=relu6 | conv k=144 filter=5x2 "
                      "pad=2x0 groups=144"),
           parse_config("blocks=1,columns=7,rows=1,slice=80,threads=512,tile_h=8,tile_w=7")}});
}

TEST_P(Chains, ThatEndInFewOutputsAreRightRowAfterRow) {
  verify("chain.sliding", random_cases("chain.sliding", RandomChains(4, device->info().is_host() ? 2e6 : 1e8),
                                       8, &RandomChains::next_with_few_outputs));
}

TEST_P(Chains, OfAnyThinLayersInF32AreRightByFma) {
  verify("chain.fma", random_cases("chain.fma", RandomChains(5, device->info().is_host() ? 4e5 : 1e8), 8,
                                   &RandomChains::next_in_f32));
}

TEST_P(Chains, OfAnyKindAreRightOneStageAfterAnother) {
  verify("chain.apart",
         random_cases("chain.apart", RandomChains(2, device->info().is_host() ? 4e5 : 1e8, true), 3));
}

TEST_P(Chains, ThatEndInMomentsOrInANormAreRightApart) {
  std::vector<Case> cases;
  for (const char* spec : {"chain n=2 c=8 in=7x9 dtype=f16 | conv k=24 bias=1 act=silu | conv k=24 groups=24 "
                           "filter=3 bias=1 moments=24",
                           "chain c=3 in=33 out_layout=nchw | conv k=4 | conv k=6 bias=1 moments=2",
                           "chain c=24 in=5x6 dtype=bf16 | conv k=24 groups=24 filter=7 pad=3 bias=1 | "
                           "bias_act in_norm=layer in_scale=1 in_shift=1"}) {
    const Target target{parse_spec(spec), device->info()};
    cases.push_back({target.problem, find_variant("chain.apart").configs(target, nullptr).configs.at(0)});
  }
  verify("chain.apart", cases);
}

// Among the parts are tensor maps of the input and the weights, and a workspace of their own.
TEST_P(Chains, AreRightWhenCutIntoPartsOfAnyVariant) {
  const Problem chain = parse_spec(
      "chain c=8 in=5x6 dtype=f16 | conv k=8 bias=1 | conv k=64 filter=3 pad=1 scale=1 act=prelu | "
      "conv k=64 filter=3 pad=1 pad_mode=reflect bias=1 | conv k=64 bias=1 residual=input | conv k=8 "
      "residual=1");
  const auto part = [&](StageRange stages, const std::string& variant) {
    const Target target{part_of(chain, stages), device->info()};
    const Variant& own = find_variant(variant);
    if (!own.supports(target))
      return PartChoice{stages, "naive", parse_config("threads=128")};  // before sm_90
    return PartChoice{stages, variant, own.configs(target, nullptr).configs.at(0)};
  };
  const Cut cut{part({1, 2}, "chain.tiled"), part({3, 3}, "wgmma.prepared"), part({4, 4}, "wgmma.pixel_rows"),
                part({5, 5}, "naive")};
  if (device->info().is_host()) {
    EXPECT_EQ(std::ranges::count(cut, "naive", &PartChoice::variant), 1);
  }
  verify("chain.cut", {{chain, config_of(cut)}});
}

INSTANTIATE_ON_EACH_DEVICE(Chains);

TEST(ChainVariants, AloneTakeAChainAndTakeNothingElse) {
  const Target chain{parse_spec("chain c=8 in=8x8 dtype=f16 | conv k=8 | conv k=8 groups=8 | conv k=8"),
                     typical_device_info(90)};
  for (const auto& variant : all_variants()) {
    const bool is_for_chains = variant->name().starts_with("chain.");
    EXPECT_EQ(variant->supports(chain).reason() == "runs no chain", !is_for_chains) << variant->name();
    if (!is_for_chains) continue;
    EXPECT_EQ(variant->supports({chain.problem.stage(1), chain.device}).reason(), "runs only chains");
    EXPECT_EQ(variant->supports({chain.problem, chain.device, Sizing::generic}).reason(),
              "has no size-generic form");
  }
}

TEST(ChainVariants, SayWhatATileCannotHold) {
  for (const auto& [spec, reason] :
       {std::pair("chain c=4 in=4x4x4 | conv k=4 | conv k=4", "takes only 1D and 2D chains"),
        {"chain c=4 in=8x8 | conv k=4 | conv k=4 filter=3 pad=1 pad_mode=reflect", "pads only with zeros"},
        {"chain c=4 in=8x8 | deconv k=4 stride=2 | conv k=4", "enlarges an image only in the last stage"},
        {"chain c=4096 in=8x8 | conv k=4096 | conv k=4", "takes only thin stages"}})
    EXPECT_EQ(find_variant("chain.tiled").supports({parse_spec(spec), typical_device_info(90)}).reason(),
              reason);
}

TEST(ChainVariants, CompileForTheOldestAndTheNewestArchitecture) {
  for (const auto& [architecture, dtype] : {std::pair(80, "f32"), {120, "bf16"}}) {
    const std::string spec = fmt::format(
        "chain c=3 in=64x64 dtype={} | conv k=8 filter=3 bias=1 | conv k=8 in_act=snake | deconv k=2 "
        "filter=3 stride=2",
        dtype);
    Plan plan = first_plan("chain.tiled", {parse_spec(spec), typical_device_info(architecture)});
    compile_modules(plan, builtin_kernel_files());
    EXPECT_EQ(plan.modules.at(0).binary.substr(1, 3), "ELF");
  }
}

}  // namespace
}  // namespace convtune::test
