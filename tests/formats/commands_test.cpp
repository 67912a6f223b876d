// The readers of other tools' commands: MIOpenDriver's and benchdnn's.
#include <fmt/core.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "base/files.h"
#include "formats/benchdnn/reader.h"
#include "formats/common/unicode.h"
#include "formats/import.h"
#include "formats/miopen/reader.h"
#include "tests/formats/rows.h"
#include "tests/support/refusal.h"

namespace convtune {
namespace {

using test::refuses;
using test::Rows;
using test::rows_of;
using testing::Contains;
using testing::HasSubstr;
using testing::StartsWith;
using Cases = std::vector<std::pair<std::string, std::string>>;

ImportedFile sample(const std::string& path) { return import_file("tests/formats/samples/" + path); }

Imported import_text(const std::string& text) {
  const TemporaryFolder folder;
  write_file(folder.path() / "pasted", text);
  return import_file(folder.path() / "pasted").content;
}

// The command as it arrives from a chat, an issue, a mail or a terminal.
Rows surrounded(const std::string& command) {
  Rows texts;
  for (const char* form : {"This one is slow: `{}`",
                           "`{}`, for one.",
                           "```{}```",
                           "```sh\n$ {}\n```",
                           "**{}**",
                           "_{}_",
                           "I ran {}.",
                           "I ran {} and it took long",
                           "Slow ({})!",
                           "\u201c{}\u201d",
                           "'{}'",
                           "<code>{}</code><br>",
                           "{{{{{}}}}}",
                           "| `{}` | 3.2 ms |",
                           "|{}|3.2|",
                           "> > {}",
                           "- {}",
                           "1. {} -> 3 ms",
                           "[10:31] Ann: see #971, {}",
                           "root@box:/work# A=1 {} 2>&1 | tee log",
                           "\x1b]0;ann@box\a\x1b[?2004h$ {}\x1b[?2004l\r\n",
                           "{}\u200b",
                           "{}\u3002",
                           "&quot;{}&quot;",
                           "{}\n-bash: no such file\n- a point\n-----"}) {
    texts.push_back(fmt::format(fmt::runtime(form), command));
  }
  return texts;
}

TEST(Miopen, ReadsEachDirectionFromALog) {
  const ImportedFile log = sample("miopen/log.txt");
  EXPECT_EQ(log.format, FileFormat::miopen);
  EXPECT_EQ(
      rows_of(log.content),
      (Rows{"conv1 1 conv n=32 c=64 in=56x28 k=128 filter=3x5 stride=2x1 pad=1x2 groups=2 dtype=f16",
            ("deconv2 1 deconv n=32 c=128 in=28x28 k=64 filter=3x5 stride=2x1 pad=1x2 groups=2 "
             "out_pad=1x0 dtype=f16"),
            "wgrad3 1 wgrad n=32 c=64 in=56x28 k=128 filter=3x5 stride=2x1 pad=1x2 groups=2 dtype=f16",
            ("deconv4 1 deconv n=100 c=3 in=8x32x32 k=32 filter=3 stride=1x2x1 out_pad=0x1x0 dtype=bf16 "
             "layout=nchw bias=1"),
            "conv5 1 conv n=100 c=32 in=10x66x34 k=3 filter=3 stride=1x2x1 dtype=bf16 layout=nchw",
            "conv6 1 conv n=100 c=3 in=32x32 k=32 filter=3 pad=1 layout=nchw"}));
  EXPECT_EQ(log.content.notes(), Rows{"not tuned: 1 x 'poolfp16' command, 1 x line without a command"});
}

TEST(Miopen, TheLastOfRepeatedFlagsWinsAndDepthNeedsThreeDimensions) {
  EXPECT_EQ(
      rows_of(read_miopen("conv -F 1 -n 1 --batchsize 2 --conv_stride_d 0 -j 2\nconv -j 2 -n 2 -F 1; echo")),
      Rows{"conv1 2 conv n=2 c=3 in=32x32 k=32 filter=3 dilation=1x2 layout=nchw"});
}

TEST(Miopen, ReadsEveryCommandOfALine) {
  const Imported log = read_miopen(
      "MIOpenDriver conv -n 3 -F 1 && ./bin/MIOpenDriver conv -n 5 -F 1;MIOpenDriver conv -n 3 -F 1\n"
      "MIOpenDriver conv -k 8 MIOpen(HIP): ./MIOpenDriver conv -n 5 -F 1 # MIOpenDriver conv -n 9");
  EXPECT_EQ(rows_of(log), (Rows{"conv1 2 conv n=3 c=3 in=32x32 k=32 filter=3 layout=nchw",
                                "conv2 2 conv n=5 c=3 in=32x32 k=32 filter=3 layout=nchw"}));
  EXPECT_EQ(log.skipped(),
            (std::map<std::string, int64_t>{{"command behind a #", 1}, {"malformed line", 1}}));
}

TEST(Miopen, ReadsALogInColour) {
  EXPECT_EQ(rows_of(read_miopen(decode_text("\x1b[1;32mMIOpenDriver conv -F 1 -n 2\x1b[0m\r\n"))),
            Rows{"conv1 1 conv n=2 c=3 in=32x32 k=32 filter=3 layout=nchw"});
}

TEST(Miopen, ReportsAMalformedLineAndReadsOn) {
  const Imported log = read_miopen(
      "MIOpenDriver conv -n x\nMIOpenDriver conv -n\nMIOpenDriver convint8 -n 1\n"
      "MIOpenDriver conv $FLAGS\nMIOpenDriver conv -F 1 --fil_hh 1\n# MIOpenDriver conv -n 2");
  EXPECT_EQ(log.layers().size(), 1);
  EXPECT_EQ(log.notes(),
            (Rows{"line 1: batchsize is 'x', not a whole number up to 1073741824.",
                  "line 2: the flag '-n' has no value.", "line 4: '$FLAGS' stands where a flag should.",
                  "the flag '--fil_hh' is ignored",
                  "not tuned: 3 x malformed line, 1 x 'convint8' command, 1 x command behind a #"}));
}

TEST(Miopen, APastedCommandKeepsItsLayer) {
  Rows texts = surrounded("./bin/MIOpenDriver convfp16 -F 1 -n 2 --in_layout NHWC -k 128");
  texts.insert(texts.end(),
               {"MIOpenDriver convfp16 \u2013F 1 \u2212n\u00a02 \u2014in\\_layout NHWC \u2011k 128",
                "MIOpenDriver.exe convfp16 -F 1 ^\n -n \"2\" `\n --in_layout=NHWC -k 128",
                "> MIOpenDriver \\\n>\n> convfp16 -F 1 \\ \n\n> -n 2 \\ --in_layout NHWC **-k 128**",
                "MIOpenDriver convfp16 -F 1\n-n\n2 --in_layout NHWC\n  -k 128",
                "MIOpenDriver conv\nfp16 -F 1 -\nn 2 -k 12\n8 --in_lay\nout NH\nWC",
                "MIOpenDriver convfp16 -m\nconv -F 1 -n 2 --in_layout NHWC -k 128",
                "$DRIVER convfp16 -F 1 -n 2 --in_layout NHWC -k 128",
                ("`MIOpenDriver conv` and MIOpenDriver conv crash, but not `convfp16 -F 1 -n 2 --in_layout "
                 "NHWC -k 128`")});
  for (const std::string& text : texts) {
    const Imported log = import_text(text);
    EXPECT_EQ(rows_of(log), Rows{"conv1 1 conv n=2 c=3 in=32x32 k=128 filter=3 dtype=f16 out_layout=nchw"})
        << text;
    EXPECT_THAT(log.notes(), testing::Each(StartsWith("not tuned"))) << text;
  }
}

TEST(Miopen, ADoubtfulPasteGetsAWord) {
  const Cases cases{
      {"MIOpenDriver conv -n 2 is slow with -c 8", "line 1: 'is' stands where a flag should"},
      {"MIOpenDriver conv -n 2, -c 8", "line 1: ',' stands where a flag should"},
      {"MIOpenDriver conv -n 2 \u2026", "line 1: '...' stands where a flag should"},
      {"MIOpenDriver conv -n 2.5", "line 1: batchsize is '2.5'"},
      {"MIOpenDriver conv -n -c 8", "line 1: the flag '-n' has no value"},
      {"MIOpenDriver conv -n 2\n[rank 0] -c 8 -k 8", "line 2: the flags in '[rank 0] -c 8 -k 8'"},
      {"MIOpenDriver conv -n 2\n-n 4 -c 8", "line 2: the flags in '-n 4 -c 8'"},
      {"MIOpenDriver conv -n 12\n8", "line 2: '8' is ignored"}};
  for (const auto& [text, word] : cases)
    EXPECT_THAT(read_miopen(text).notes(), Contains(HasSubstr(word))) << text;
}

TEST(Benchdnn, ReadsNamesCountsAndRanks) {
  const ImportedFile file = sample("benchdnn/shapes.txt");
  EXPECT_EQ(file.format, FileFormat::benchdnn);
  EXPECT_EQ(rows_of(file.content),
            (Rows{"next:conv 2 3 conv n=50 c=128 in=56x56 k=128 filter=3 pad=1 groups=32",
                  "conv2 1 conv c=3 in=9x8x7 k=8 filter=3 dilation=1x1x2",
                  "up 1 deconv n=2 c=8 in=50 k=4 filter=16 stride=8 pad=4"}));
  EXPECT_EQ(file.content.notes(), Rows{});
}

TEST(Benchdnn, PadsFollowFromTheOutputSize) {
  EXPECT_EQ(
      rows_of(read_benchdnn("ic1oc1iw8ow5kw3pw1 ic1oc1iw8ow8kw4 ic1oc1id4kd3", Op::conv)),
      (Rows{"conv1 1 conv n=2 c=1 in=8 k=1 filter=3 pad=1:-2",
            "conv2 1 conv n=2 c=1 in=8 k=1 filter=4 pad=1:2", "conv3 1 conv n=2 c=1 in=4x4x4 k=1 filter=3"}));
  EXPECT_EQ(rows_of(read_benchdnn("ic1oc1ih28oh56kh1sh2ph0", Op::deconv)),
            Rows{"deconv1 1 deconv n=2 c=1 in=28x28 k=1 stride=2 out_pad=1"});
}

TEST(Benchdnn, FollowsTypesAndDirections) {
  const Imported file = read_benchdnn(
      "--dt=u8:s8:u8 ic1oc1iw8kw1\n--dt=f16 --dir=BWD_D,BWD_WB,BWD_DW ic2oc1iw8kw1\n"
      "--dir=FWD_B --dt=bf16:bf16:bf16,f16 ic3oc1iw8kw1\n--reset ic4oc1iw8kw1",
      Op::conv);
  EXPECT_EQ(rows_of(file),
            (Rows{"deconv1 1 deconv n=2 c=1 in=8 k=2 dtype=f16",
                  "wgrad2 1 wgrad n=2 c=2 in=8 k=1 dtype=f16 bias_from=gradient",
                  "conv3 1 conv n=2 c=3 in=8 k=1 dtype=bf16 bias=1",
                  "conv4 1 conv n=2 c=3 in=8 k=1 dtype=f16 bias=1", "conv5 1 conv n=2 c=4 in=8 k=1"}));
  EXPECT_EQ(file.skipped(), (std::map<std::string, int64_t>{{"shape of type 'u8:s8:u8'", 1},
                                                            {"shape with --dir 'BWD_DW'", 1}}));
}

TEST(Benchdnn, ReportsWhatItCannotUse) {
  const Rows notes =
      read_benchdnn("--match=x\nic1oc1iw8\nic1oc1iw8kw1zz\nic1oc1iw28ow56kw1sw2pw0", Op::conv).notes();
  EXPECT_EQ(notes,
            (Rows{"the option '--match=x' is ignored", "line 2: the shape has no kw.",
                  "line 3: 'zz' does not start with an entry such as ic64.",
                  ("line 4: as a conv, this shape is mostly padding. If the file holds the other kind, pass "
                   "--op deconv"),
                  "not tuned: 2 x malformed line"}));
}

const std::string shape = " mb2ic8ih9oc16oh9kh3ph1";

// The specs, less the keys that the shape gives.
std::string keys_under(const std::string& options) {
  const Imported file = read_benchdnn(options + shape, Op::conv);
  EXPECT_EQ(file.notes(), Rows{}) << options;
  std::string keys;
  for (const Layer& layer : file.layers()) {
    const std::string spec = to_spec(layer.problem);
    keys += fmt::format("[{}*n={}{}]", layer.count, layer.problem.n, spec.substr(spec.find("pad=1") + 5));
  }
  return keys;
}

TEST(Benchdnn, OptionsDefineTheLayer) {
  const Cases cases{
      {"--dir=fwd_i --bia-dt=f32", "[1*n=2 bias=1]"},
      {"--bia_dt=undef,bf16", "[1*n=2][1*n=2 bias=1]"},
      {"--mb=16,0", "[1*n=16][1*n=2]"},
      {"--mb=16 --stag=abx --attr-post-ops=relu --reset", "[1*n=2]"},
      {"--mb=16 --attr-post-ops=relu --mb= --attr-post-ops=", "[1*n=2]"},
      {"--dir=FWD_D,FWD_I --stag=any,axb --alg=direct,wino --wtag=xba -v5 --mode=P", "[1*n=2]"},
      {"--stag=abx", "[1*n=2 layout=nchw]"},
      {"--stag=acdb --dtag=nchw", "[1*n=2 out_layout=nchw]"},
      {"--strides=648x81x9x1::1296x1x144x16", "[1*n=2 layout=nchw out_layout=nhwc]"},
      {"--dt=bf16:bf16:f32", "[1*n=2 dtype=bf16 out_dtype=f32]"},
      {"--cfg=bf16bf16bf16,f32_wino", "[1*n=2 dtype=bf16][1*n=2]"},
      {"--dt=f32,f16 --attr-fpmath=tf32", "[1*n=2 dtype=tf32][1*n=2 dtype=f16]"},
      {"--attr-scales=src:common:2+wei:per_oc", "[1*n=2 scale=1]"},
      {"--attr-post-ops=, \\\n  sum, \\\n  relu:0.5\n", "[1*n=2][1*n=2 residual=1][1*n=2 act=prelu:0.5]"},
      {"--attr-post-ops=\"'sum;relu'\"", "[1*n=2 residual=1 act=relu]"},
      {"--attr=post_ops=\\'sum\\;relu\\'", "[1*n=2 residual=1 act=relu]"},
      {"--attr-post-ops=mul:f32:per_oc+add:f32:2+add:f32:per_tensor:axb+clip:0:6",
       "[1*n=2 scale=1 bias=1 residual=1 act=relu6]"},
      {"--mb=1 --attr-post-ops=binary_add:f32:14+eltwise_swish:1.0", "[1*n=1 residual=1 act=silu]"},
      {"--attr-post-ops=linear:2:1+prelu:per_oc", "[1*n=2 scale=1 bias=1 act=prelu]"},
      {"--attr-post-ops=gelu_tanh,mish,elu:0.5", "[1*n=2 act=gelu_tanh][1*n=2 act=mish][1*n=2 act=elu:0.5]"},
      {"--attr-post-ops=tanh_dst,logistic,gelu_erf,hardswish:0.166667:0.5",
       "[1*n=2 act=tanh][1*n=2 act=sigmoid][1*n=2 act=gelu][1*n=2 act=hardswish]"}};
  for (const auto& [options, keys] : cases) EXPECT_EQ(keys_under(options), keys) << options;
}

TEST(Benchdnn, NoOtherLayerIsTunedInPlaceOfOneThatASpecCannotSay) {
  const Cases cases{{"--stag=aBx16b", "--stag 'aBx16b'"},
                    {"--strides=700x81x9x1::", "--strides '700x81x9x1::'"},
                    {"--mb=$MB", "--mb '$MB'"},
                    {"--dt=f32:bf16:f32", "type 'f32:bf16:f32'"},
                    {"--attr-scales=wei:per_oc+dst:common:2", "--attr-scales 'dst:common:2'"},
                    {"--attr-zero-points=src:common:1", "--attr-zero-points 'src:common:1'"},
                    {"--attr-post-ops=relu+sum", "--attr-post-ops 'sum'"},
                    {"--attr-post-ops=sum+mul:f32", "'mul:f32'"},
                    {"--attr-post-ops=sum:0.5", "'sum:0.5'"},
                    {"--attr-post-ops=add:f32:14", "'add:f32:14'"},
                    {"--attr-post-ops=add:bf16:per_tensor", "'add:bf16:per_tensor'"},
                    {"--attr-post-ops=clip:0:1", "'clip:0:1'"},
                    {"--attr-post-ops=soft_relu", "'soft_relu'"},
                    {"--attr-post-ops=dw:k3s1p1", "'dw:k3s1p1'"},
                    {"--pool", "'--pool' command"},
                    {"# ./benchdnn --conv", "command behind a #"}};
  for (const auto& [options, reason] : cases) {
    const Imported file = read_benchdnn(options + shape, Op::conv);
    EXPECT_EQ(rows_of(file), Rows{}) << options;
    EXPECT_THAT(file.notes(), testing::ElementsAre(testing::EndsWith(reason)));
  }
}

TEST(Benchdnn, APastedCommandKeepsItsLayer) {
  Rows texts = surrounded("./benchdnn --deconv --dt=f16 --mb=16 ic8iw9oc16kw3");
  texts.insert(texts.end(),
               {"./benchdnn \u2013deconv \u2014dt=f16 \u2013\u2013mb=16\u00a0ic8iw9\\_oc16kw3",
                "$ ./benchdnn --deconv \\\n> --dt=f16\\\n> --mb=16 \\\n> ic8iw9oc16kw3",
                "./benchdnn --deconv --dt=\nf16 --mb=16 ic8iw9oc1\n6kw3",
                ("./benchdnn --conv --dir=FWD_B --attr-post-ops=mish\n0:PASSED __REPRO: --deconv "
                 "--dt=f16 mb16ic8iw9oc16kw3"),
                "perf,cpu,jit:avx2,,--deconv --dt=f16 mb16ic8iw9oc16kw3,0.2,1.5"});
  for (const std::string& text : texts) {
    const Imported file = import_text(text);
    EXPECT_EQ(rows_of(file), Rows{"deconv1 1 deconv n=16 c=8 in=9 k=16 filter=3 dtype=f16"}) << text;
    EXPECT_THAT(file.notes(), testing::Each(StartsWith("not tuned"))) << text;
  }
  for (const char* text : {"`ic1oc1iw8kw1n\\\"a(1)*3\\\"`.", "ic1oc1iw8kw1n\u201ca(1)*3\u201d",
                           "ic1oc1iw8kw1n\"a(\n1)*3\"", "**ic1oc1iw8kw1na(1)*3**"})
    EXPECT_EQ(rows_of(import_text(text)), Rows{"a(1) 3 conv n=2 c=1 in=8 k=1"}) << text;
  EXPECT_THAT(import_text("./benchdnn $OPTIONS ic1oc1iw8kw1").notes(),
              Contains(HasSubstr("line 1: '$OPTIONS' is neither")));
}

TEST(Commands, WrappedAnywhereGiveTheirLayerOrAWord) {
  const std::vector<std::pair<std::string, std::function<Imported(std::string_view)>>> commands{
      {"MIOpenDriver convfp16 -n 32 -k 128 -m trans --in_layout NHWC -F 1 -c 64", read_miopen},
      {"benchdnn --deconv --mb=16 --dt=f16 --attr-post-ops=sum+relu:0.5 g2_ic16iw50oc32kw3pw1n\"up*12\"",
       [](std::string_view text) { return read_benchdnn(text, Op::conv); }}};
  for (const auto& [command, read] : commands) {
    for (std::size_t at = 1; at < command.size(); ++at) {
      const std::string text = std::string(command).insert(at, "\n");
      const Imported wrapped = read(text);
      if (rows_of(wrapped) == rows_of(read(command))) continue;
      EXPECT_TRUE(command[at] != ' ' && command[at - 1] != ' ') << text;
      // With no layer, the import fails. Another layer needs a warning.
      if (!wrapped.layers().empty()) {
        EXPECT_THAT(wrapped.notes(), Contains(testing::Not(StartsWith("not tuned")))) << text;
      }
    }
  }
}

TEST(Benchdnn, IncludedFilesShareTheOptions) {
  const TemporaryFolder folder;
  const auto read = [&](const std::string& text) {
    write_file(folder.path() / "set", text);
    return import_file(folder.path() / "set").content;
  };
  std::filesystem::create_directory(folder.path() / "nets");
  write_file(folder.path() / "nets/all", "--batch=first --dt=f16");
  write_file(folder.path() / "nets/first", "ic1oc1iw8kw1n\"a*2\"\nic1oc1");
  const Imported set = read("--mb=4 --batch=nets/all\n--batch=nets/first");
  EXPECT_EQ(rows_of(set), (Rows{"a 2 conv n=4 c=1 in=8 k=1", "a 2 conv n=4 c=1 in=8 k=1 dtype=f16"}));
  EXPECT_THAT(set.notes(), Contains("first: line 2: the shape has no iw."));
  EXPECT_TRUE(refuses([&] { read("\n--batch=absent"); }, "set: line 2: --batch includes 'absent', which is"));
  EXPECT_TRUE(refuses([&] { read("--batch=nets/../set"); }, "includes itself"));
}

TEST(Benchdnn, StopsAtItsLimits) {
  const std::string list = "=" + std::string(100, ',');
  EXPECT_TRUE(refuses([&] { read_benchdnn("--mb" + list + " --dt" + list + shape, Op::conv); },
                      "more than 10000 combinations"));
  EXPECT_THAT(read_benchdnn(shape + "n\"a*99999999999999999999\"", Op::conv).notes(),
              Contains(HasSubstr("up to 1073741824")));
  const TemporaryFolder folder;
  for (int i = 0; i <= 65; ++i)
    write_file(folder.path() / fmt::format("f{}", i), fmt::format("--batch=f{}", i + 1));
  EXPECT_TRUE(refuses([&] { import_file(folder.path() / "f0"); }, "nested 64 deep"));
}

}  // namespace
}  // namespace convtune
