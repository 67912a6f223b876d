convtune_library(runtime PRIVATE convtune_plan convtune_db EXCLUDE /precompile\\.cpp$)
target_include_directories(convtune_runtime PUBLIC include)
add_library(convtune::convtune ALIAS convtune_runtime)

# The dispatcher's last resort may not wait for a compiler, so the build runs NVRTC on its one kernel file.
add_library(convtune_pass_source STATIC)
target_link_libraries(convtune_pass_source PUBLIC convtune_device)
convtune_embed(convtune_pass_source pass_kernel_files device/kernel/*.cuh device/host/thread_context.h
  ops/element_math.h runtime/heuristic/pass.cu runtime/heuristic/pass_args.h)

add_executable(convtune_precompile heuristic/precompile.cpp)
set_target_properties(convtune_precompile PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(convtune_precompile PRIVATE convtune_pass_source)

list(JOIN CONVTUNE_NVIDIA_LIBRARY_DIRS ":" library_dirs)
add_custom_command(
  OUTPUT pass_cubins.cpp
  COMMAND ${CMAKE_COMMAND} -E env CONVTUNE_CUDA_PATH=${library_dirs}
          $<TARGET_FILE:convtune_precompile> pass_cubins.cpp
  DEPENDS convtune_precompile
  COMMENT "Compiling the dispatcher's own kernels"
  VERBATIM)
target_sources(convtune_runtime PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/pass_cubins.cpp)
