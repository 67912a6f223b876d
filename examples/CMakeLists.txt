# Static, so that the example starts on a machine without CUDA and says what is missing.
find_library(CUDART_ARCHIVE libcudart_static.a HINTS ${CONVTUNE_NVIDIA_LIBRARY_DIRS} REQUIRED)

add_executable(fsrcnn_example fsrcnn/main.cpp fsrcnn/gpu_network.cpp fsrcnn/model.cpp)
target_compile_options(fsrcnn_example PRIVATE
  $<TARGET_PROPERTY:convtune_options,INTERFACE_COMPILE_OPTIONS>)
target_link_libraries(fsrcnn_example PRIVATE
  convtune::convtune convtune_nvidia_headers ${CUDART_ARCHIVE} Threads::Threads ${CMAKE_DL_LIBS} rt)
