# A project of its own, since it needs clang and every parser built with sanitizers. See scripts/fuzz.
cmake_minimum_required(VERSION 3.22)
project(convtune_fuzz LANGUAGES CXX)

find_package(fmt 8 REQUIRED)
find_package(nlohmann_json 3.10 REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(packages REQUIRED IMPORTED_TARGET glib-2.0 libxxhash)

set(root ${PROJECT_SOURCE_DIR}/../../..)
file(GLOB_RECURSE sources ${root}/formats/*.cpp ${root}/ops/*.cpp ${root}/variants/user/*.cpp)
list(APPEND sources ${root}/device/kernel_file.cpp ${root}/plan/expr.cpp)
list(FILTER sources EXCLUDE REGEX "/(import|input_file|onnx/reader|overrides|reference|sources|suites|user_variant)\\.cpp$")
foreach(name csv_text files hash terminal_text text)
  list(APPEND sources ${root}/base/${name}.cpp)
endforeach()

set(sanitizers -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all)
add_executable(fuzzer fuzzer.cc ${sources})
target_compile_features(fuzzer PRIVATE cxx_std_20)
target_compile_options(fuzzer PRIVATE -O1 -gline-tables-only -D_GLIBCXX_ASSERTIONS ${sanitizers})
target_include_directories(fuzzer PRIVATE ${root})
target_link_libraries(fuzzer PRIVATE fmt::fmt nlohmann_json::nlohmann_json PkgConfig::packages csv ${sanitizers})
