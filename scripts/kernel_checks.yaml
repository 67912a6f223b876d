# clang-tidy's settings for kernels: those of .clang-tidy, with these changes.
InheritParentConfig: true
# The unused-constant warning sees only the branches that one layer's constants select.
# Kernels join conditions with & on purpose, to avoid branches. FROM_HOST() gives fields without braces.
Checks: >
  -clang-diagnostic-unused-const-variable,
  -clang-diagnostic-missing-braces,
  -clang-diagnostic-bitwise-instead-of-logical
# The timer's kernels never run on the host device, so its shim lacks their two built-ins.
ExtraArgsBefore: [-xc++, -std=c++20, -Wall, -Wno-unknown-pragmas, -I., -Ivariants/user/include,
  '-Dclock64()=0LL', '-D__nanosleep(ns)=void(ns)']
