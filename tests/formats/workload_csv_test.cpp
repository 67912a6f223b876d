#include "formats/csv/workload_file.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "base/files.h"
#include "formats/common/limits.h"
#include "formats/npy/array_file.h"
#include "formats/overrides.h"
#include "formats/sources.h"
#include "tests/formats/parsers.h"
#include "tests/formats/rows.h"
#include "tests/support/check_property.h"
#include "tests/support/refusal.h"

namespace convtune {
namespace {

using test::refuses;
using test::Rows;
using test::rows_of;

Imported read(std::string bytes) { return read_workload_csv(decode_text(std::move(bytes))); }

std::string utf16(std::u16string_view text, bool big_endian) {
  std::string bytes;
  for (const char16_t unit : text) {
    bytes +=
        {static_cast<char>(big_endian ? unit >> 8 : unit), static_cast<char>(big_endian ? unit : unit >> 8)};
  }
  return bytes;
}

TEST(WorkloadCsv, ReadsFilesAsPeopleSaveThem) {
  const std::string header = "name,op,c,in,k,filter,dtype,act\n",
                    row = "\u5c42\U0001f600,conv,3,8x8,4,3,f16,prelu:0.5\n";
  const std::u16string wide =
      u"\ufeffname\top\tc\tin\tk\tfilter\tdtype\tact\r\n\u5c42\U0001f600\tconv\t3\t8x8\t4\t3\tf16\tprelu:0.5";
  const std::string name = "\u5c42\U0001f600";
  const std::vector<std::string> files{
      header + row,
      "\ufeff" + header + row,
      utf16(wide, false),
      utf16(wide, true),
      "name;op;c;in;k;filter;dtype;act\r\n" + name + ";conv;3,0;8x8;4,00E+00;3;f16;prelu:0,5\r\n;;;;;;;\r\n",
      "name,op,c,in,k,filter,dtype,act\r" + name + ",conv,3.0,8x8,4,\"(3, 3)\",f16,\"prelu:0,5\",,\r",
      "ACT , Name,OP,C,In,K,Filter,DType\n PReLU:0.5 , \"" + name + "\" ,Conv,3\u00a0,8 X 8,4,3\u00d73,FP16",
      "My \"best\" model, in, \"short\nsep=,\n\n" + header + "\n# it's \"odd\n\"# a, b\",,\n" + row + "  \n",
      "# " + header + row,
      "```csv\n" + header + row + "```\n",
      "," + header + "0," + row,
      header + "\ufeff" + header + row,
      header + "\ufeff\"name\"" + header.substr(4) + row,
      "note," + header + "a 3\" \"wide\" one," + row,
      "\"time\r\n(us)\"," + header + "1.5," + row,
      "\"A title\non two lines\",,\n\"name\n\",op,c,\"in\n(h x w)\",k,Filter [px],dtype,act,\"k\n(MB)\"\n" +
          row,
  };
  for (const std::string& file : files) {
    EXPECT_EQ(rows_of(read(file)), Rows{name + " 1 conv c=3 in=8x8 k=4 filter=3 dtype=f16 act=prelu:0.5"})
        << file;
  }
}

TEST(WorkloadCsv, MissingCellsTakeDefaultsAndTheRestIsAccountedFor) {
  const Imported imported =
      read("op,c,in,k,count,Time,stride\nconv,1,8,1\n#conv,2,8,2\ndeconv,1,8,1,4,0.3,\n");
  EXPECT_EQ(rows_of(imported), (Rows{"conv1 1 conv c=1 in=8 k=1", "deconv2 4 deconv c=1 in=8 k=1"}));
  EXPECT_EQ(imported.notes(),
            (Rows{"line 1: the column 'Time' is ignored: it is not a key", "not tuned: 1 x row behind a #"}));
  EXPECT_EQ(rows_of(read_workload_csv("c,in,k\n1,8,2", Op::deconv)), Rows{"deconv1 1 deconv c=1 in=8 k=2"});
}

TEST(WorkloadCsv, ControlCharactersInANameBecomeSpaces) {
  EXPECT_EQ(read(std::string("op,c,in,k,name\nconv,1,8,1,a\tb") + '\0' + "c\u202ed").layers().at(0).name,
            "a b c d");
}

TEST(WorkloadCsv, AKeyMayWrap) {
  EXPECT_EQ(rows_of(read("op;c;in;k;stride;\"Out\nPad\";\"out_\ndtype\"\ndeconv;1;8;1;2;1;f16")),
            Rows{"deconv1 1 deconv c=1 in=8 k=1 stride=2 out_pad=1 out_dtype=f16"});
}

TEST(WorkloadCsv, NoRowLikeALayerIsDroppedWithoutAWord) {
  const std::string table = "c,in,k,name\n1,8,1,a\n";
  const std::vector<std::pair<std::string, std::string>> cases{
      {"2,8x8,2\n" + table, "line 1: '2,8x8,2' is above the header"},
      {"Conv2d;2;8;2\n" + table, "line 1: 'Conv2d;2;8;2' is above the header"},
      {"Title\n\"conv,2,8,2\",,\n" + table, "line 2: '\"conv,2,8,2\",,' is above the header"},
      {"conv c=2 in=8 k=2\n" + table, "line 1: 'conv c=2 in=8 k=2' is above the header"},
      {table + "#2,8,2", "1 x row behind a #"},
      {table + "## conv c=2 in=8 k=2", "1 x row behind a #"},
      {table + "\"#2,8,2\",,,", "1 x row behind a #"},
      {"c,in,k,name\n1,8,1,\"\n2,8,2,\"\n", "line 2: a cell in quotes takes in '2,8,2,'"},
      {"c,in,k,name\n1,8,1,\"a\n2,8,2,b\n3,8,3,c\"\n", "line 2: a cell in quotes takes in '2,8,2,b'"}};
  for (const auto& [text, word] : cases) {
    const Imported file = read_workload_csv(text, Op::conv);
    EXPECT_EQ(file.layers().size(), 1) << text;
    EXPECT_THAT(file.notes(), testing::Contains(testing::HasSubstr(word))) << text;
  }
  EXPECT_EQ(read("Run 2 of 3, 2024\nname,op,c,in,k,filter\n\"two\nlines\",conv,1,8x8,1,\"(3, 3)\"").notes(),
            Rows{});
}

TEST(WorkloadCsv, DoubtNamesTheLineAndTheCause) {
  const std::vector<std::pair<const char*, const char*>> cases{
      {"Title\nop,c,in,k,stirde", "line 2: the column 'stirde' looks like a misspelt 'stride'"},
      {"op,c,in,k,Padding", "'Padding' looks like a misspelt 'pad'"},
      {"op,c,in,k,bais", "'bais' looks like a misspelt 'bias'"},
      {"op,c,in,k,pad_h", "'pad_h' looks like a misspelt 'pad'"},
      {"op,c,in,k,C", "line 1: the column 'c' appears twice"},
      {"op;c;in;k\nconv;1.000;8;1", "line 2: c=1.000 is ambiguous"},
      {"op;c;in;k\nconv;1;224,224;1", "line 2: in=224,224 is ambiguous"},
      {"op;c;in;k;filter\nconv;1;8x8;1;3,3", "line 2: filter=3,3"},
      {"op;c;in;k;pad\nconv;1;8x8;1;1,0", "line 2: pad=1,0 is ambiguous"},
      {"op,c,in,k,act\nconv,1,8,1,prelu:0,1", "line 2: the row has 6 cells, but the header names 5"},
      {"op,c,in,k,act,stride,pad\nconv,1,8,1,prelu:0,2", "line 2: prelu:0,2 is ambiguous"},
      {"op,c,in,k,act,stride\nconv,1,8,1,prelu:0,2", "with a point, as prelu:0.2 or prelu:0.0"},
      {"op,c,in,k,in_act,stride,pad\nconv,1,8,1,prelu:0,2", "line 2: prelu:0,2 is ambiguous"},
      {"op,c,in,k,act,stride,pad\nconv,1,8,1,elu:1,5", "line 2: elu:1,5 is ambiguous"},
      {"op,c,in,k,act,note\nconv,1,8,1,prelu:0,1,", "line 2: the row has 7 cells"},
      {"op,c,in,k,name\nconv,1,8,1,\"a\nb\"\nconv,1,8,0", "line 4: k=0 is too small"},
      {"op,c,in,k,name\nconv,1,8,1,\"a\nconv,1,8,1", "line 2: the quote before"},
      {"op,c,in,k,name\nconv,1,8,1,\"a\"b", "line 2: 'b' follows the closing quote"},
      {"op,c,in,k,name\nconv,1,8,1,gr\xf6\xdfzl", "line 2: the cell under 'name' is not UTF-8"},
      {"\xff\xfeo", "its UTF-16 text is damaged or cut short"},
      {"op,c,in,k,count\nconv,1,8,1,0", "line 2: count=0 is out of range"},
      {"op,c,in,k,count\nconv,1,8,1,many", "line 2: the count 'many'"},
      {"op,c,in,k,count\nconv,1,8,1,1E+30", "a whole number up to 1000000000000"},
      {"op,c,in,k,\"time\n(us)\"\nconv,1,8,0", "line 3: k=0 is too small"},
      {"op,c,in,k,\"time\nconv,1,8,1", "line 1: the quote before"},
      {"name,op,c,in,k\nTotal,,3", "line 2: the row that starts with 'Total' has no op"},
      {"conv,1,8,1\nop,c,in,k", "line 1: a layer stands above the header"},
      {"conv,1,8,1", "no line names the columns"},
  };
  for (const auto& bad : cases) EXPECT_TRUE(refuses([&] { read(bad.first); }, bad.second)) << bad.first;
}

TEST(WorkloadCsv, NamesStayTextAndComeBackUnchanged) {
  std::vector<Layer> layers;
  for (const char* name :
       {"=1+1", "'=1+1", "@x", "-x", "#1", "a,\"b\";c", "name", "\u0637\u0628\u0642\u0629"}) {
    layers.push_back({name, 2, parse_spec("conv c=1 in=8 k=1 pad=-1 residual=1")});
  }
  const std::string text = to_workload_csv(layers);
  EXPECT_NE(text.find("\n'=1+1,2,conv,"), std::string::npos) << text;
  EXPECT_EQ(rows_of(read(text)), rows_of(layers));
}

TEST(WorkloadCsv, ViewsAreColumnsLikeAnyOther) {
  const Imported file =
      read("op,c,in,k,In Strides,in_align,out_strides\nconv,4,5x6,2,\"(60, 8, 1)\",4,3x1\nconv,1,8,1");
  const Rows rows{"conv1 1 conv c=4 in=5x6 k=2 in_strides=60x8x1 in_align=4 out_strides=3x1",
                  "conv2 1 conv c=1 in=8 k=1"};
  EXPECT_EQ(rows_of(file), rows);
  EXPECT_EQ(rows_of(read(to_workload_csv(file.layers()))), rows);
}

TEST(WorkloadCsv, StopsAtItsLimits) {
  EXPECT_TRUE(refuses([] { read("op,c,in,k\n" + std::string(20000, ',')); }, "more than 16384 cells"));
  EXPECT_TRUE(
      refuses([] { read("op,c,in,k,name\nconv,1,8,1," + std::string(5000, 'a')); }, "Shorten it to 4096"));
  Imported full;
  const Layer layer{"a", 1, parse_spec("conv c=1 in=8 k=1")};
  for (std::size_t i = 0; i < import_limits::layers; ++i) full.add(layer);
  EXPECT_TRUE(refuses([&] { full.add(layer); }, "more than 100000 layers"));
}

TEST(Suites, AreTheFilesInWorkloads) {
  ASSERT_GE(suite_names().size(), 7);
  for (const std::string& name : suite_names()) {
    const Imported file = read(read_file("workloads/" + name + ".csv"));
    EXPECT_EQ(rows_of(read_sources({name})[0].layers), rows_of(file));
    EXPECT_EQ(file.notes(), Rows{});
  }
  EXPECT_TRUE(refuses([] { read_sources({"none"}); }, "is not a file, a built-in suite"));
}

TEST(Overrides, ReplaceWithOneValueAndMultiplyWithSeveral) {
  const std::vector<Layer> layers{{"a", 3, parse_spec("conv n=4 c=1 in=8 k=1 dtype=f16 out_dtype=f32")}};
  EXPECT_EQ(rows_of(apply_overrides(layers, {{1, 8, 1}, {Arithmetic::bf16}, {Layout::nchw}})),
            (Rows{"a.n1 3 conv c=1 in=8 k=1 dtype=bf16 out_dtype=f32 layout=nchw",
                  "a.n8 3 conv n=8 c=1 in=8 k=1 dtype=bf16 out_dtype=f32 layout=nchw"}));
  EXPECT_TRUE(refuses([&] { apply_overrides(layers, {.batches = {0}}); }, "layer 'a': n=0 is too small"));
}

TEST(Overrides, KeepAViewAndDoNotReadItsStridesInAnotherLayout) {
  const std::vector<Layer> layers{{"a", 1, parse_spec("conv c=4 in=5x6 k=2 in_strides=8x1")}};
  EXPECT_EQ(rows_of(apply_overrides(layers, {{3}, {Arithmetic::f16}, {Layout::nhwc}})),
            Rows{"a 1 conv n=3 c=4 in=5x6 k=2 dtype=f16 in_strides=8x1"});
  EXPECT_TRUE(refuses([&] { apply_overrides(layers, {.layouts = {Layout::nchw}}); },
                      "layer 'a': its strides are those of nhwc"));
}

TEST(Npy, ReadsWhatNumPyWrote) {
  const NpyArray fortran = read_npy("tests/formats/samples/npy/fortran_big_f8.npy");
  EXPECT_EQ(fortran.shape, (std::vector<int64_t>{2, 3, 4}));
  for (int i = 0; i < 24; ++i) EXPECT_EQ(fortran.values.at(i), i);
  EXPECT_EQ(read_npy("tests/formats/samples/npy/version3_f2.npy").values, (std::vector<double>{1.5, -2}));
}

TEST(Npy, WritesAlignedFloat32) {
  const std::string bytes = to_npy({{2}, {0.1, -3}});
  EXPECT_EQ(bytes.size() % 64, 8);
  EXPECT_EQ(parse_npy(bytes).values, (std::vector<double>{0.1F, -3}));
  EXPECT_EQ(parse_npy(to_npy({{}, {7}})).values, std::vector<double>{7});
  EXPECT_EQ(parse_npy(to_npy({{3, 0}, {}})).shape, (std::vector<int64_t>{3, 0}));
}

TEST(Npy, KeepsIntegers) {
  for (const NpyArray& array : {NpyArray{{2}, {-128, 127}, "i1"}, NpyArray{{2}, {0, 255}, "u1"},
                                NpyArray{{2}, {-2147483648.0, 16777217}, "i4"}}) {
    const NpyArray read = parse_npy(to_npy(array));
    EXPECT_EQ(read.values, array.values);
    EXPECT_EQ(read.type, array.type);
  }
}

TEST(Npy, RefusesTheRest) {
  const std::string good = to_npy({{2}, {1, 2}});
  const auto with = [&](std::string_view from, std::string_view to) {
    return std::string(good).replace(good.find(from), to.size(), to);
  };
  const std::vector<std::pair<std::string, const char*>> cases{
      {"1,2,3", "not a .npy file"},
      {"PK\3\4", "archive"},
      {good.substr(0, 40), "ends inside its header"},
      {good.substr(0, good.size() - 1), "needs 8 bytes of data, but the file holds 7"},
      {with("\1", "\4"), "version 4"},
      {with("<f4", "<c8"), "type is '<c8'"},
      {with("'<f4'", "[('a'"), "type is 'a record'"},
      {with("(2,", "(-2"), "shape holds '-2'"},
      {with("(2,", "(4611686018427387906,)}"), "bytes of data"},
  };
  for (const auto& bad : cases) EXPECT_TRUE(refuses([&] { parse_npy(bad.first); }, bad.second));
  EXPECT_TRUE(refuses([] { read_npy("LICENSE"); }, "LICENSE: this is not a .npy file"));
}

std::string mutated(std::string bytes) {
  const Rows insertions{"",  "0",  "-", "9999999999", "\"",     ",", "\n", "#",
                        "x", "'=", " ", "\xff",       "\u00a0", "[", "}"};
  for (int edits = test::pick(1, 3); edits > 0; --edits) {
    const int at = test::pick(0, static_cast<int>(bytes.size()));
    bytes.replace(at, test::pick(0, 2), insertions[test::pick(0, static_cast<int>(insertions.size()) - 1)]);
  }
  return bytes;
}

TEST(Parsers, RefuseDamagedSamplesOrReadThemConsistently) {
  for (const test::Parser& parser : test::parsers) {
    for (const auto& file :
         std::filesystem::directory_iterator("tests/formats/samples/" + std::string(parser.name))) {
      SCOPED_TRACE(file.path());
      const std::string sample = read_file(file);
      EXPECT_TRUE(parser.accepts(sample));
      test::check_property(400, [&] { parser.accepts(mutated(sample)); });
    }
  }
}

}  // namespace
}  // namespace convtune
