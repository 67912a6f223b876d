// A step of the build: writes the C++ file that defines pass_cubins(), so that the dispatcher needs no
// compiler.
#include <fmt/core.h>

#include <cstdio>

#include "base/files.h"
#include "runtime/heuristic/pass.h"

namespace {

// Every major version from Ampere on that CUDA 13 knows.
constexpr std::array majors{8, 9, 10, 11, 12};

std::string table_entry(int major) {
  const std::string cubin =
      convtune::compile_uncached(convtune::pass_compile_job(fmt::format("sm_{}0", major))).binary;
  std::string literal;
  for (const unsigned char byte : cubin) literal += fmt::format("\\{:o}", byte);
  return fmt::format("      {{{}, {{\"{}\", {}}}}},\n", major, literal, cubin.size());
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) {
    std::fputs("usage: convtune_precompile OUTPUT.cpp\n", stderr);
    return 2;
  }
  try {
    std::string text =
        "#include \"runtime/heuristic/pass.h\"\n\n"
        "const std::map<int, std::string_view>& convtune::pass_cubins() {\n"
        "  static const std::map<int, std::string_view> cubins{\n";
    for (const int major : majors) text += table_entry(major);
    convtune::write_file(argv[1], text + "  };\n  return cubins;\n}\n");
  } catch (const std::exception& error) {
    std::fprintf(stderr, "cannot compile the dispatcher's own kernels: %s\n", error.what());
    return 1;
  }
}
