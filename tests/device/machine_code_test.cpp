// In the machine code of a kernel that overlaps, no path may reach global memory before the wait. The host
// device cannot see a load that a GPU's compiler has moved, nor one through a bare pointer.
#include <fmt/core.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <map>
#include <set>
#include <sstream>

#include "base/files.h"
#include "base/process.h"
#include "ops/spec.h"
#include "tests/support/random_problem.h"
#include "variants/registry.h"

namespace convtune::test {
namespace {

// The toolkit has it, and so has Triton, which comes with PyTorch. Empty if there is none.
std::string find_disassembler() {
  const std::string python = std::filesystem::path(own_executable()).parent_path() / "../venv/lib";
  const ProcessResult found = run_process(
      {"sh", "-c", R"(command -v nvdisasm || ls "$0"/*/site-packages/triton/backends/nvidia/bin/nvdisasm)",
       python});
  return found.output.substr(0, found.output.find('\n'));
}

struct Instruction {
  bool conditional = false;
  std::string operation;  // without its modifiers
  std::string target;     // a label
};

class Listing {
 public:
  explicit Listing(const std::string& text) {
    std::istringstream lines(text);
    for (std::string line; std::getline(lines, line);) {
      if (line.ends_with(':')) labels_[line.substr(0, line.size() - 1)] = code_.size();
      std::istringstream words(line);
      std::string address, word;
      if (!(words >> address >> word) || !address.starts_with("/*")) continue;
      Instruction& instruction = code_.emplace_back();
      if (word.starts_with('@')) words >> word;
      instruction.operation = word.substr(0, word.find_first_of(".;"));
      const std::size_t label = line.find("`(");
      if (label != std::string::npos)
        instruction.target = line.substr(label + 2, line.find(')', label) - label - 2);
      instruction.conditional =
          line.find('@') != std::string::npos || (label != std::string::npos && line.find(',') < label);
    }
  }

  // What is wrong with the kernel; empty if nothing is.
  std::string fault(const std::string& entry) const {
    static const std::set<std::string> too_early{"LDG",   "STG", "LDGSTS", "LD",      "ST",     "ATOM",
                                                 "ATOMG", "RED", "REDG",   "PREEXIT", "UBLKCP", "UTMALDG"};
    bool waits = false;
    std::set<std::size_t> seen;
    for (std::vector<std::size_t> open{labels_.at(entry)}; !open.empty();) {
      const std::size_t at = open.back();
      open.pop_back();
      if (!seen.insert(at).second) continue;
      const auto& [conditional, operation, target] = code_.at(at);
      if (too_early.contains(operation) || operation == "BRX") return operation + " before the wait";
      waits |= operation == "ACQBULK";
      if (operation == "BRA" || operation == "CALL") open.push_back(labels_.at(target));
      const bool ends =
          operation == "ACQBULK" || operation == "BRA" || operation == "EXIT" || operation == "RET";
      if (conditional || !ends) open.push_back(at + 1);
    }
    return waits ? "" : "no wait";
  }

 private:
  std::vector<Instruction> code_;
  std::map<std::string, std::size_t> labels_;
};

class MachineCode : public testing::Test {
 protected:
  void SetUp() override {
    if (disassembler_.empty()) GTEST_SKIP() << "there is no nvdisasm";
  }

  Listing disassemble(const std::string& cubin) const {
    const auto path = folder_.path() / "kernel.cubin";
    write_file(path, cubin);
    const ProcessResult result = run_process({disassembler_, "--print-code", "--no-dataflow", path});
    EXPECT_EQ(result.status, 0) << result.errors;
    return Listing(result.output);
  }

  void expect_waits_first(const Variant& variant, const Target& target, const Config& config) const {
    Plan plan = variant.plan(target, config);
    compile_modules(plan, builtin_kernel_files());
    for (const Step& each : plan.steps) {
      const auto* step = std::get_if<KernelStep>(&each);
      if (step == nullptr) continue;
      SCOPED_TRACE(step->entry + " " + to_text(config) + " for " + to_spec(target.problem));
      EXPECT_TRUE(step->overlaps);
      EXPECT_EQ(disassemble(plan.modules.at(step->module).binary).fault(step->entry), "");
    }
  }

  const DeviceInfo hopper = typical_device_info(90);

 private:
  std::string disassembler_ = find_disassembler();
  TemporaryFolder folder_;
};

TEST_F(MachineCode, ShowsAnEarlyAccessAndAMissingWait) {
  FileSet files = builtin_kernel_files();
  files["test.cu"] = R"(#include "device/kernel/overlap.cuh"
      struct Args { int* data; int early; };
      DEFINE_KERNEL(right, Args, 32, 1) { if (args.early) return; wait_for_earlier_kernels(); ++*args.data; }
      DEFINE_KERNEL(wrong, Args, 32, 1) { if (!args.early) wait_for_earlier_kernels(); ++*args.data; }
      DEFINE_KERNEL(idle, Args, 32, 1) {})";
  const Listing listing = disassemble(compile(make_job({"test.cu"}, files, hopper.architecture())));
  EXPECT_EQ(listing.fault("right"), "");
  EXPECT_EQ(listing.fault("wrong"), "LDG before the wait");
  EXPECT_EQ(listing.fault("idle"), "no wait");
}

TEST_F(MachineCode, OfTheKernelsAroundLibraryCallsWaitsFirst) {
  const std::string layer = "conv c=8 in=8x8 k=8 filter=3 dtype=f16 bias=1";
  for (const auto& [spec, config] : {std::pair(layer, "fused=0,engine=0"),
                                     {layer, "fused=1,round_bias=1,engine=0"},
                                     {layer + " in_strides=16x1", "fused=0,engine=0"}})
    expect_waits_first(find_variant("cudnn"), {parse_spec(spec), hopper}, parse_config(config));
}

TEST_F(MachineCode, OfAChainWaitsFirst) {
  for (const auto& [name, last] :
       {std::pair("chain.tiled", "k=8"), {"chain.depthwise", "k=8 groups=8"}, {"chain.sliding", "k=1"}}) {
    const Target target{
        parse_spec(fmt::format("chain c=8 in=64x64 dtype=f16 | conv k=8 bias=1 | conv {} filter=3 residual=1",
                               last)),
        hopper};
    expect_waits_first(find_variant(name), target, find_variant(name).configs(target, nullptr).configs.at(0));
  }
}

TEST_F(MachineCode, OfEveryVariantWaitsFirst) {
  const char* wanted = std::getenv("CONVTUNE_TEST_LAYERS");
  RandomProblems problems(16, 1e6);
  for (const auto& variant : all_variants()) {
    int left = wanted != nullptr ? std::stoi(wanted) : 1;
    for (int attempt = 0; attempt < 5000 && left > 0; ++attempt) {
      const Target target{problems.next_for(variant->name()), hopper,
                          attempt % 2 == 0 ? Sizing::fixed : Sizing::generic};
      if (!variant->supports(target)) continue;
      const std::vector<Config> configs = variant->configs(target, nullptr).configs;
      if (configs.empty()) continue;
      --left;
      const Config& config = configs[problems.between(0, std::min<int64_t>(std::ssize(configs), 30) - 1)];
      expect_waits_first(*variant, target, config);
    }
  }
}

}  // namespace
}  // namespace convtune::test
