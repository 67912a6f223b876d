find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
find_package(nanobind CONFIG QUIET)
if(NOT nanobind_FOUND)
  message(FATAL_ERROR "The Python module needs nanobind. Run: ${Python_EXECUTABLE} -m pip install nanobind")
endif()

# The build tree holds a package that imports as it is: the module, the program and links to the sources.
set(package ${CMAKE_CURRENT_BINARY_DIR}/convtune)
file(GLOB sources CONFIGURE_DEPENDS *.cpp handles/*.cpp layers/*.cpp)
# STABLE_ABI has an effect only where pip has asked for that component.
nanobind_add_module(convtune_python STABLE_ABI NB_SUPPRESS_WARNINGS NOMINSIZE PROTECT_STACK ${sources})
target_link_libraries(convtune_python PRIVATE convtune_runtime convtune_variants)
# Our SQLite and fmt must not meet those of the interpreter or of PyTorch.
target_link_options(convtune_python PRIVATE LINKER:--exclude-libs,ALL)
set_target_properties(convtune_python PROPERTIES OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package})

file(MAKE_DIRECTORY ${package}/bin)
file(CREATE_LINK ${PROJECT_BINARY_DIR}/convtune ${package}/bin/convtune SYMBOLIC)
file(GLOB entries CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/convtune convtune/*)
list(REMOVE_ITEM entries __pycache__)
foreach(entry IN LISTS entries)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/convtune/${entry} ${package}/${entry} SYMBOLIC)
endforeach()
# As pip would write them, so that torch.compile finds the backend here too.
file(WRITE ${package}.dist-info/METADATA "Metadata-Version: 2.1\nName: convtune\nVersion: ${PROJECT_VERSION}\n")
file(WRITE ${package}.dist-info/entry_points.txt
  "[torch_dynamo_backends]\nconvtune = convtune.pytorch.inductor:backend\n")
add_custom_target(python_package DEPENDS convtune convtune_aoti convtune_python)

install(TARGETS convtune_python DESTINATION convtune COMPONENT python EXCLUDE_FROM_ALL)
install(TARGETS convtune DESTINATION convtune/bin COMPONENT python EXCLUDE_FROM_ALL)
if(SKBUILD)
  install(PROGRAMS ${PROJECT_SOURCE_DIR}/scripts/convtune-slurm
    DESTINATION ${SKBUILD_SCRIPTS_DIR} COMPONENT python EXCLUDE_FROM_ALL)
endif()
