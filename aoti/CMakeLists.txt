# It has no soname, so that each package can give its copy a name of its own. PyTorch's functions are left
# undefined: the package's own library brings them.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(convtune_aoti MODULE ${sources})
target_link_libraries(convtune_aoti PRIVATE convtune_runtime convtune_variants nlohmann_json::nlohmann_json)
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
# libtorch exports parts of a libstdc++ of its own, which would come first. Its remove_all crashes.
target_link_options(convtune_aoti PRIVATE -static-libstdc++ LINKER:--version-script=${exports})
set_target_properties(convtune_aoti PROPERTIES LINK_DEPENDS ${exports}
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/python/convtune/lib)
install(TARGETS convtune_aoti DESTINATION convtune/lib COMPONENT python EXCLUDE_FROM_ALL)
