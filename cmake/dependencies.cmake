find_package(Threads REQUIRED)
find_package(nlohmann_json 3.10 REQUIRED)
find_package(CLI11 2.1 REQUIRED)

find_package(fmt 8 REQUIRED)
add_library(convtune_fmt INTERFACE)
target_link_libraries(convtune_fmt INTERFACE $<IF:$<BOOL:${CONVTUNE_SHARED_FMT}>,fmt::fmt,fmt::fmt-header-only>)

# Static, so that a program built on one machine runs on a cluster node that lacks them. Further arguments are
# what the library links in turn.
function(convtune_find_static name header library)
  find_path(${name}_INCLUDE_DIR ${header} PATH_SUFFIXES ${library} REQUIRED)
  find_library(${name}_ARCHIVE lib${library}.a REQUIRED)
  add_library(static::${name} STATIC IMPORTED GLOBAL)
  set_target_properties(static::${name} PROPERTIES IMPORTED_LOCATION ${${name}_ARCHIVE})
  target_include_directories(static::${name} INTERFACE ${${name}_INCLUDE_DIR})
  target_link_libraries(static::${name} INTERFACE ${ARGN} Threads::Threads ${CMAKE_DL_LIBS} m)
endfunction()
convtune_find_static(boost_context boost/context/fiber.hpp boost_context)
convtune_find_static(csv csv.h csv)
convtune_find_static(glib glib.h glib-2.0)
convtune_find_static(sqlite sqlite3.h sqlite3)
convtune_find_static(sqlitecpp SQLiteCpp/Database.h SQLiteCpp static::sqlite)
convtune_find_static(xxhash xxhash.h xxhash)
convtune_find_static(zlib zlib.h z)

# GLib keeps the header that depends on the architecture beside its library.
cmake_path(GET glib_ARCHIVE PARENT_PATH glib_folder)
target_include_directories(static::glib INTERFACE ${glib_folder}/glib-2.0/include)

include(${CMAKE_CURRENT_LIST_DIR}/nvidia.cmake)
