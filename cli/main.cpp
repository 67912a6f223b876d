#include <fmt/core.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <exception>
#include <string_view>

#include "base/error.h"
#include "base/print_stderr.h"
#include "cli/command_line.h"
#include "tuner/worker/tuning_device.h"

namespace {

int run(int argc, char** argv) {
  using namespace convtune;
  if (argc == 2 && std::string_view(argv[1]) == worker_argument) return serve_worker();
  if (argc == 2 && std::string_view(argv[1]) == compiler_argument) return serve_compilations();
  // For the compilers that this process spawns, which huge pages make about 5% faster.
  setenv("GLIBC_TUNABLES", "glibc.malloc.hugetlb=1", 0);
  const int status = cli::run_command_line(argc, argv);
  if (std::fflush(stdout) != 0)
    throw InputError(fmt::format("cannot write the results: {}.", std::strerror(errno)));
  return status;
}

}  // namespace

int main(int argc, char** argv) {
  try {
    return run(argc, argv);
  } catch (const convtune::InputError& error) {
    convtune::print_stderr("error: {}\n", error.what());
    return 2;
  } catch (const std::exception& error) {
    convtune::print_stderr("error: {}\n", error.what());
    return 1;
  }
}
