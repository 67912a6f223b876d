# A project of its own, which tests/cli/test_install.py builds against an installed convtune.
cmake_minimum_required(VERSION 3.22)
project(consumer LANGUAGES CXX)

find_package(convtune 0.1 REQUIRED)
add_executable(consumer consumer.cpp)
target_link_libraries(consumer PRIVATE convtune::convtune)
set_target_properties(consumer PROPERTIES CXX_STANDARD 17)
