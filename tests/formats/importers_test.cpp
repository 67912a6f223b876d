#include <gtest/gtest.h>

#include "base/files.h"
#include "formats/common/input_file.h"
#include "formats/import.h"
#include "formats/torch_trace/layout.h"
#include "formats/torch_trace/reader.h"
#include "tests/formats/rows.h"
#include "tests/support/refusal.h"

namespace convtune {
namespace {

using test::refuses;
using test::Rows;
using test::rows_of;

Imported read_trace(const std::string& json) { return read_torch_trace(chunks_of(json, 7)); }

std::string call(const std::string& input_strides, const std::string& weight_strides,
                 const std::string& type = "float") {
  return R"({"name": "aten::convolution", "args": {"Input Dims": [[1,2,3,3],[2,2,2,2],[],[],[],[],[],[],[]],)"
         R"("Concrete Inputs": ["","","","[1]","[0]","[1]","False","[0]","1"], "Input Strides": [)" +
         input_strides + "," + weight_strides + R"(,[],[],[],[],[],[],[]], "Input type": [")" + type +
         R"(","","","","","","","",""]}},)";
}

TEST(TorchTrace, ReadsCallsInTheOrderOfTime) {
  const ImportedFile trace = import_file("tests/formats/samples/trace/steps.json");
  EXPECT_EQ(trace.format, FileFormat::torch_trace);
  EXPECT_EQ(
      rows_of(trace.content),
      (Rows{"deconv1 1 deconv c=8 in=50 k=6 filter=3 stride=2 pad=1 groups=2 out_pad=1 layout=nchw",
            "conv2 1 conv n=2 c=8 in=6x5 k=4 filter=3x1 stride=2x1 pad=1x0 groups=2 dtype=f16 bias=1"}));
  EXPECT_EQ(trace.content.notes(), Rows{"not tuned: 1 x other event, 1 x pooling"});
}

TEST(TorchTrace, ReadsTheGradientsThatWereAskedFor) {
  const auto backward = [](const std::string& mask) {
    return read_trace(R"([{"name": "aten::convolution_backward", "args": {
        "Concrete Inputs": ["", "", "", "[4]", "[1]", "[0]", "[1]", "False", "[0]", "1", ")" +
                      mask + R"("],
        "Input type": ["float", "float", "float", "", "", "", "", "", "", "", ""],
        "Input Dims": [[1, 4, 6], [1, 2, 8], [4, 2, 3], [], [], [], [], [], [], [], []]}}])");
  };
  EXPECT_EQ(rows_of(backward("[True, False, False]")),
            Rows{"deconv1 1 deconv c=4 in=6 k=2 filter=3 layout=nchw"});
  EXPECT_EQ(rows_of(backward("[False, True, True]")),
            Rows{"wgrad1 1 wgrad c=2 in=8 k=4 filter=3 layout=nchw bias_from=gradient"});
  EXPECT_EQ(backward("[True]").skipped().at("malformed convolution"), 1);
}

TEST(TorchTrace, CountsPerStep) {
  const std::string plain = call("[18,9,3,1]", "[8,4,2,1]"), mixed = call("[18,9,3,1]", "[8,1,4,2]");
  const std::string step_1 = R"({"name": "ProfilerStep#1"},)", step_2 = R"({"name": "ProfilerStep#2"},)";
  const Imported trace =
      read_trace("[" + plain + plain + plain + plain + mixed + call("[]", "[]", "double") + step_1 + step_1 +
                 step_2 + "{\"name\": \"not \xff\t JSON\\\"\", \"a\": [-inf, NaN, 1e3]}]");
  EXPECT_EQ(rows_of(trace), (Rows{"conv1 1 conv c=2 in=3x3 k=2 filter=2",
                                  "conv2 2 conv c=2 in=3x3 k=2 filter=2 layout=nchw"}));
  EXPECT_EQ(trace.notes(), (Rows{"convolutions of type 'double' cannot be tuned",
                                 "the 2 steps differ in their layers, so counts are means, rounded up",
                                 "not tuned: 4 x other event, 1 x convolution of another type"}));
}

// Each layout is that of PyTorch's own output for tensors with these strides.
TEST(TorchTrace, ChoosesTheLayoutAsPyTorchDoes) {
  const TorchTensor weights{{4, 8, 3, 3}, {72, 9, 3, 1}}, weights_1d{{4, 8, 3}, {24, 3, 1}};
  const std::vector<std::tuple<const char*, TorchTensor, TorchTensor, Layout>> cases{
      {"channels last", {{2, 8, 6, 5}, {240, 1, 40, 8}}, weights, Layout::nhwc},
      {"a slice of its channels", {{2, 8, 6, 5}, {480, 1, 80, 16}}, weights, Layout::nhwc},
      {"the batch inside the pixels", {{2, 8, 6, 5}, {8, 1, 80, 16}}, weights, Layout::nchw},
      {"an expanded batch", {{2, 8, 6, 5}, {0, 1, 40, 8}}, weights, Layout::nchw},
      {"a batch of one with a small stride", {{1, 8, 6, 5}, {8, 1, 40, 8}}, weights, Layout::nchw},
      {"width outside height", {{2, 8, 6, 5}, {240, 1, 8, 48}}, weights, Layout::nchw},
      {"expanded channels", {{2, 8, 6, 5}, {30, 0, 5, 1}}, weights, Layout::nchw},
      {"one channel, last", {{2, 1, 6, 5}, {30, 1, 5, 1}}, {{4, 1, 3, 3}, {9, 9, 3, 1}}, Layout::nhwc},
      {"one pixel, channels last", {{2, 8, 1, 1}, {8, 1, 8, 8}}, {{4, 8, 1, 1}, {8, 1, 1, 1}}, Layout::nhwc},
      {"1x1 weights, channels last",
       {{2, 8, 6, 5}, {240, 30, 5, 1}},
       {{4, 8, 1, 1}, {8, 1, 8, 8}},
       Layout::nhwc},
      {"one weight a channel", {{2, 1, 6, 5}, {30, 30, 5, 1}}, {{4, 1, 1, 1}, {1, 1, 1, 1}}, Layout::nchw},
      {"3D", {{2, 8, 4, 6, 5}, {960, 1, 240, 40, 8}}, {{4, 8, 1, 1, 1}, {8, 1, 1, 1, 1}}, Layout::nhwc},
      {"1D, transposed", {{2, 8, 50}, {400, 1, 8}}, weights_1d, Layout::nchw},
      {"1D, transposed weights", {{2, 8, 50}, {400, 50, 1}}, {{4, 8, 3}, {24, 1, 8}}, Layout::nhwc},
      {"1D, one channel, transposed", {{2, 1, 50}, {50, 1, 1}}, {{4, 1, 3}, {3, 3, 1}}, Layout::nhwc},
      {"no strides", {{2, 8, 50}, {}}, {{4, 8, 3}, {}}, Layout::nchw}};
  for (const auto& [what, x, w, layout] : cases) EXPECT_EQ(torch_layout(x, w), layout) << what;
}

TEST(TorchTrace, SaysWhatIsWrong) {
  EXPECT_TRUE(refuses([] { read_trace(R"([{"name": "aten::convolution"}])"); }, "record_shapes=True"));
  EXPECT_TRUE(refuses([] { read_trace(R"({"traceEvents": []})"); }, "no call of aten::convolution"));
  EXPECT_TRUE(refuses([] { read_trace(R"({"layers": []})"); }, "has no traceEvents"));
  EXPECT_TRUE(refuses([] { read_trace("[\n" + call("[]", "[]")); }, "not whole JSON: parse error at line 2"));
  EXPECT_TRUE(refuses([] { read_trace(std::string(100, '[')); }, "deeper than 64 levels"));
  std::string chunk;
  const auto endless_string = [&]() -> std::string_view {
    return chunk = chunk.empty() ? "[\"" : std::string(1 << 16, 'a');
  };
  EXPECT_TRUE(refuses([&] { read_torch_trace(endless_string); }, "longer than 32 MiB"));
}

TEST(Import, AHeaderAloneDoesNotMakeAWorkloadFile) {
  const TemporaryFolder folder;
  const std::filesystem::path path = folder.path() / "layers";
  const std::vector<std::pair<std::string, std::string>> cases{
      {"# name, op, n, c\nic8iw16oc8kw3n\"a, n, c, k\"", "a, n, c, k 1 conv n=2 c=8 in=16 k=8 filter=3"},
      {"epoch,name,count,op\nMIOpenDriver conv -n 2 -F 1",
       "conv1 1 conv n=2 c=3 in=32x32 k=32 filter=3 layout=nchw"},
      {"name,op,c,in,k,from\nic8oc8,conv,1,8,1,MIOpenDriver conv -n 2", "ic8oc8 1 conv c=1 in=8 k=1"}};
  for (const auto& [text, row] : cases) {
    write_file(path, text);
    EXPECT_EQ(rows_of(import_file(path).content), Rows{row}) << text;
  }
}

TEST(Import, NamesWhatAnUnknownFileIs) {
  const TemporaryFolder folder;
  const std::filesystem::path path = folder.path() / "model.onnx";
  const std::vector<std::pair<std::string, const char*>> cases{
      {" \n", "model.onnx: it is empty"},
      {"PK\3\4", "zip archive"},
      {"SQLite format 3", "--db"},
      {"version https://git-lfs.github.com/spec/v1", "git lfs pull"},
      {std::string("o\0p\0", 4), "binary"},
      {"\x1f\x8b\x08", "gzip data is damaged or cut short"},
      {"Dear reader", "it starts with 'Dear reader'"}};
  for (const auto& [bytes, message] : cases) {
    write_file(path, bytes);
    EXPECT_TRUE(refuses([&] { import_file(path); }, message));
  }
  EXPECT_TRUE(refuses([&] { import_file(folder.path()); }, "Is a directory"));
}

TEST(Import, RefusesALargeFileByItsSize) {
  const TemporaryFolder folder;
  const std::filesystem::path path = folder.path() / "sparse";
  const std::vector<std::tuple<const char*, std::uintmax_t, const char*>> cases{
      {"text", 1, "more than 512 MiB, the limit"},
      {"\x08\x07", 2, "not under 2 GiB, the limit"},
      {"{\"traceEvents\": [", 65, "more than 64 GiB, the limit"}};
  for (const auto& [head, gibibytes, message] : cases) {
    write_file(path, head);
    std::filesystem::resize_file(path, gibibytes << 30);
    EXPECT_TRUE(refuses([&] { import_file(path); }, message));
  }
}

TEST(Import, RefusesAStreamWhereItPassesTheLimit) {
  InputFile endless("/dev/zero");
  endless.limit_to({1 << 20, "past the limit"});
  EXPECT_TRUE(refuses([&] { endless.read_all(); }, "past the limit"));
}

TEST(Import, NamesTheLimitThatHidesAHeader) {
  const TemporaryFolder folder;
  const std::filesystem::path path = folder.path() / "layers.csv";
  const auto read = [&](const std::string& text) {
    write_file(path, text + "\nconv,1,8,1\n");
    return import_file(path).content.layers().size();
  };
  const std::string header = "op,c,in,k";
  EXPECT_EQ(read(std::string(999, '\n') + header), 1);
  EXPECT_TRUE(refuses([&] { read(std::string(1000, '\n') + header); }, "within the first 1000 lines"));
  EXPECT_EQ(read(header + std::string(16380, ',')), 1);
  EXPECT_TRUE(
      refuses([&] { read(header + std::string(16381, ',')); }, "line 1: the row has more than 16384"));
  EXPECT_TRUE(refuses([&] { read(std::string(16384, ',') + header); }, "line 1 has more than 16384"));
}

}  // namespace
}  // namespace convtune
