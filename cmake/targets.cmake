add_library(convtune_options INTERFACE)
target_include_directories(convtune_options INTERFACE ${PROJECT_SOURCE_DIR})
target_compile_options(convtune_options INTERFACE
  -Wall -Wextra -Wshadow -Wno-missing-field-initializers $<$<BOOL:${CONVTUNE_WERROR}>:-Werror>)
target_link_libraries(convtune_options INTERFACE convtune_fmt)

# Makes the static library convtune_NAME from every .cpp file under the current folder.
function(convtune_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "EXCLUDE" "PUBLIC;PRIVATE")
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  if(arg_EXCLUDE)
    list(FILTER sources EXCLUDE REGEX "${arg_EXCLUDE}")
  endif()
  add_library(convtune_${name} STATIC ${sources} ${PROJECT_SOURCE_DIR}/base/error.h)
  set_target_properties(convtune_${name} PROPERTIES LINKER_LANGUAGE CXX)
  target_link_libraries(convtune_${name} PUBLIC convtune_options ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})
endfunction()

# Gives TARGET the function `const convtune::FileSet& convtune::FUNCTION()`, which holds the text of the
# files that match the globs, by their paths from the project's root.
function(convtune_embed target function)
  list(TRANSFORM ARGN PREPEND ${PROJECT_SOURCE_DIR}/)
  file(GLOB_RECURSE files CONFIGURE_DEPENDS ${ARGN})
  set(output ${CMAKE_CURRENT_BINARY_DIR}/${function}.cpp)
  add_custom_command(
    OUTPUT ${output}
    COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -DFUNCTION=${function} -DOUTPUT=${output}
            "-DFILES=${files}" -P ${PROJECT_SOURCE_DIR}/cmake/embed.cmake
    DEPENDS ${files} ${PROJECT_SOURCE_DIR}/cmake/embed.cmake
    COMMENT "Embedding ${function}"
    VERBATIM)
  target_sources(${target} PRIVATE ${output})
endfunction()
