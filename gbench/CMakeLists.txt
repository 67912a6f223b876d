find_package(benchmark REQUIRED)

add_executable(convtune_bench main.cpp layer_benchmarks.cpp dispatcher_benchmarks.cpp)
target_link_libraries(convtune_bench PRIVATE
  convtune_tuner convtune_runtime convtune_formats benchmark::benchmark CLI11::CLI11)
