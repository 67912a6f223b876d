// A step of the build: writes the C++ file that defines precompiled_cubins().
#include <fmt/core.h>

#include <cstdio>

#include "base/files.h"
#include "device/compiler.h"
#include "runtime/precompiled/kernels.h"

namespace {

// Every major version from Ampere on that CUDA 13 knows.
constexpr std::array majors{8, 9, 10, 11, 12};

std::string table_entry(std::string_view path, int major) {
  using namespace convtune;
  const std::string architecture = fmt::format("sm_{}0", major);
  const std::string cubin = compile(make_job({std::string(path)}, runtime_kernel_files(), architecture));
  std::string literal;
  for (const unsigned char byte : cubin) literal += fmt::format("\\{:o}", byte);
  return fmt::format("      {{{{\"{}\", {}}}, {{\"{}\", {}}}}},\n", path, major, literal, cubin.size());
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) {
    std::fputs("usage: convtune_precompile OUTPUT.cpp\n", stderr);
    return 2;
  }
  try {
    std::string text =
        "#include \"runtime/precompiled/kernels.h\"\n\n"
        "using Cubins = std::map<std::pair<std::string_view, int>, std::string_view>;\n"
        "const Cubins& convtune::precompiled_cubins() {\n"
        "  static const Cubins cubins{\n";
    for (const std::string_view path : convtune::precompiled_paths) {
      for (const int major : majors) text += table_entry(path, major);
    }
    convtune::write_file(argv[1], text + "  };\n  return cubins;\n}\n");
  } catch (const std::exception& error) {
    std::fprintf(stderr, "cannot compile the dispatcher's own kernels: %s\n", error.what());
    return 1;
  }
}
