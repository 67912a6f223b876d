# The dispatcher may not wait for a compiler, so the build runs NVRTC on its own kernel files.
add_library(convtune_runtime_source STATIC)
target_link_libraries(convtune_runtime_source PUBLIC convtune_device)
convtune_embed(convtune_runtime_source runtime_kernel_files device/kernel/*.cuh device/host/thread_context.h
  ops/activations.h ops/element_math.h ops/geometry.h ops/quantization.h ops/steps.h plan/*.cuh plan/*.cu plan/adapter/walk.h
  plan/kernel_args.h runtime/*.cu runtime/*.cuh runtime/*_args.h)

convtune_library(runtime PRIVATE convtune_plan convtune_db convtune_runtime_source EXCLUDE /precompile\\.cpp$)
target_include_directories(convtune_runtime PUBLIC include)
add_library(convtune::convtune ALIAS convtune_runtime)

add_executable(convtune_precompile precompiled/precompile.cpp)
set_target_properties(convtune_precompile PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(convtune_precompile PRIVATE convtune_runtime_source)

# NVRTC takes most of a minute, and any change to the compiler's libraries runs this step again.
set(CONVTUNE_BUILD_CACHE_DIR ${PROJECT_BINARY_DIR}/kernel_cache CACHE PATH "For the kernels that the build compiles")
mark_as_advanced(CONVTUNE_BUILD_CACHE_DIR)
list(JOIN CONVTUNE_NVIDIA_LIBRARY_DIRS ":" library_dirs)
add_custom_command(
  OUTPUT precompiled_cubins.cpp
  COMMAND ${CMAKE_COMMAND} -E env CONVTUNE_CUDA_PATH=${library_dirs} CONVTUNE_CACHE_DIR=${CONVTUNE_BUILD_CACHE_DIR}
          $<TARGET_FILE:convtune_precompile> precompiled_cubins.cpp
  DEPENDS convtune_precompile
  COMMENT "Compiling the dispatcher's own kernels"
  VERBATIM)
target_sources(convtune_runtime PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/precompiled_cubins.cpp)
