find_package(Threads REQUIRED)
find_package(nlohmann_json 3.10 REQUIRED)
find_package(CLI11 2.1 REQUIRED)

find_package(fmt 8 REQUIRED)
add_library(convtune_fmt INTERFACE)
target_link_libraries(convtune_fmt INTERFACE $<IF:$<BOOL:${CONVTUNE_SHARED_FMT}>,fmt::fmt,fmt::fmt-header-only>)

# Static, so that a program built on one machine runs on a cluster node that lacks them.
function(convtune_find_static name header library)
  find_path(${name}_INCLUDE_DIR ${header} REQUIRED)
  find_library(${name}_ARCHIVE lib${library}.a REQUIRED)
  add_library(static::${name} STATIC IMPORTED GLOBAL)
  set_target_properties(static::${name} PROPERTIES
    IMPORTED_LOCATION ${${name}_ARCHIVE}
    INTERFACE_INCLUDE_DIRECTORIES ${${name}_INCLUDE_DIR}
    INTERFACE_LINK_LIBRARIES "Threads::Threads;${CMAKE_DL_LIBS};m")
endfunction()
convtune_find_static(sqlite sqlite3.h sqlite3)
convtune_find_static(zlib zlib.h z)
convtune_find_static(xxhash xxhash.h xxhash)
convtune_find_static(boost_context boost/context/fiber.hpp boost_context)

include(${CMAKE_CURRENT_LIST_DIR}/nvidia.cmake)
