convtune_library(tuner PUBLIC convtune_variants convtune_timing convtune_db PRIVATE nlohmann_json::nlohmann_json)
convtune_embed(convtune_tuner verifier_kernel_files
  tuner/verify/kernels/*.cu tuner/verify/kernels/*.cuh tuner/verify/kernels/kernel_arguments.h ops/error_bound.h ops/chain/chain_bound.h)
convtune_embed(convtune_tuner cost_model_files tuner/prediction/cost_model.json)
