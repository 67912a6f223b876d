convtune_library(device
  PUBLIC convtune_base convtune_nvidia_headers
  PRIVATE nlohmann_json::nlohmann_json static::boost_context ${CMAKE_DL_LIBS})
list(JOIN CONVTUNE_NVIDIA_LIBRARY_DIRS ":" library_dirs)
if(SKBUILD)
  # pip builds in a temporary folder, which anyone could later make again and fill with libraries.
  set(library_dirs /usr/local/cuda/lib64:/usr/local/cuda/extras/CUPTI/lib64)
endif()
set_source_files_properties(common/shared_library.cpp PROPERTIES
  COMPILE_DEFINITIONS CONVTUNE_NVIDIA_LIBRARY_DIRS="${library_dirs}")
