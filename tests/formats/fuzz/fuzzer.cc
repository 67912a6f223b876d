// The libFuzzer target of the parser that $CONVTUNE_FUZZ_PARSER names. scripts/fuzz builds and runs it.
#include <cstdlib>

#include "tests/formats/parsers.h"

namespace {

const convtune::test::Parser& chosen_parser() {
  const char* name = std::getenv("CONVTUNE_FUZZ_PARSER");
  for (const convtune::test::Parser& parser : convtune::test::parsers) {
    if (name != nullptr && parser.name == name) return parser;
  }
  throw std::invalid_argument("set CONVTUNE_FUZZ_PARSER to the name of a folder in tests/formats/samples");
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const char* bytes, std::size_t size) {
  static const convtune::test::Parser& parser = chosen_parser();
  parser.accepts({bytes, size});
  return 0;
}
