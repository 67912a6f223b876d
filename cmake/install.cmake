# The installed library is one shared object that exports the public headers' names and nothing else, so its
# SQLite and fmt cannot meet an application's own.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

set(exports ${CMAKE_CURRENT_LIST_DIR}/exports.map)
add_library(convtune_shared SHARED $<TARGET_OBJECTS:convtune_runtime>)
target_link_libraries(convtune_shared PRIVATE convtune_runtime convtune_variants)
# Of the variants it takes only convtune::builtin_kernel_files(), the sources that the host device compiles.
target_link_options(convtune_shared PRIVATE
  LINKER:--undefined=_ZN8convtune20builtin_kernel_filesB5cxx11Ev
  LINKER:--version-script=${exports} LINKER:--no-undefined)
target_include_directories(convtune_shared INTERFACE $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_compile_features(convtune_shared INTERFACE cxx_std_17)
# The file has its SOVERSION's name, so that installing leaves an earlier one to the programs built against it.
set_target_properties(convtune_shared PROPERTIES
  OUTPUT_NAME convtune EXPORT_NAME convtune SOVERSION 2
  LINKER_LANGUAGE CXX LINK_DEPENDS ${exports})

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/convtune)
install(TARGETS convtune)
install(PROGRAMS scripts/convtune-slurm TYPE BIN)
install(TARGETS convtune_shared EXPORT convtune)
install(FILES runtime/include/convtune/dispatcher.h runtime/include/convtune/handle.h base/error.h
  DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/convtune)
install(EXPORT convtune NAMESPACE convtune:: FILE convtuneConfig.cmake DESTINATION ${package_dir})
# The first release's docs show `find_package(convtune 0.1)`.
write_basic_package_version_file(convtuneConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/convtuneConfigVersion.cmake DESTINATION ${package_dir})
install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DOCDIR})
