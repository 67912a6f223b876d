// Prints one small layer's output, run on the host device with the kernels of the database in argv[1].

#include <convtune/dispatcher.h>

#include <cstdio>

int main(int /*argc*/, char** argv) {
  alignas(16) const float input[] = {1, 2, 3, 4, 5};
  alignas(16) const float weights[] = {1, 10};
  alignas(16) float output[4] = {};

  convtune::DispatcherOptions options;
  options.device = "host";
  options.host_kernel_files = &convtune::builtin_kernel_files();
  try {
    const convtune::Dispatcher dispatcher(argv[1], options);
    const convtune::Handle handle = dispatcher.resolve("conv c=1 in=5 k=1 filter=2", {"pairs"});
    const convtune::PackedWeights packed = handle.pack({weights}, nullptr);
    const convtune::Workspace workspace = handle.allocate_workspace();

    convtune::Operands operands;
    operands.input = input;
    operands.weights = &packed;
    operands.output = output;
    operands.workspace = &workspace;
    handle.run(operands, nullptr);
  } catch (const convtune::InputError& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 2;
  }
  for (const float value : output) std::printf("%g\n", value);
}
