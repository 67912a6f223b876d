convtune_library(device
  PUBLIC convtune_base convtune_nvidia_headers
  PRIVATE nlohmann_json::nlohmann_json static::boost_context ${CMAKE_DL_LIBS})
list(JOIN CONVTUNE_NVIDIA_LIBRARY_DIRS ":" library_dirs)
set_source_files_properties(shared_library.cpp PROPERTIES
  COMPILE_DEFINITIONS CONVTUNE_NVIDIA_LIBRARY_DIRS="${library_dirs}")
