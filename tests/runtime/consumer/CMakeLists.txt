# A project of its own, which tests/cli/test_install.py builds against an installed convtune.
cmake_minimum_required(VERSION 3.22)
project(consumer LANGUAGES CXX)

find_package(convtune 0.1 REQUIRED)
foreach(program consumer released_names)
  add_executable(${program} ${program}.cpp)
  target_link_libraries(${program} PRIVATE convtune::convtune)
  target_compile_options(${program} PRIVATE -Wall -Wextra -Werror)
  set_target_properties(${program} PROPERTIES CXX_STANDARD 17)
endforeach()
