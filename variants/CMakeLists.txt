convtune_library(variants PUBLIC convtune_plan PRIVATE nlohmann_json::nlohmann_json)
convtune_embed(convtune_variants builtin_kernel_files
  device/kernel/*.cuh device/host/hopper_hooks.h device/host/thread_context.h
  ops/activations.h ops/element_math.h ops/geometry.h ops/quantization.h ops/steps.h
  plan/kernel_args.h plan/*.cuh plan/*.cu plan/adapter/walk.h variants/*.cu variants/*.cuh)
