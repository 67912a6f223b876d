# The name convtune_bench belongs to the Google Benchmark program.
convtune_library(timing PUBLIC convtune_plan)
convtune_embed(convtune_timing bench_kernel_files device/kernel/*.cuh device/host/thread_context.h bench/*.cu bench/timer_args.h)
