find_package(GTest REQUIRED)
find_package(rapidcheck REQUIRED)

# Apart from the tests' bodies, so that it is optimised.
add_library(host_reference STATIC support/host_reference.cpp)
target_link_libraries(host_reference PUBLIC convtune_ops)

# One program per folder, so that a change rebuilds and links little.
function(convtune_test folder)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  if(NOT sources)
    return()
  endif()
  add_executable(${folder}_test ${sources})
  set_target_properties(${folder}_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  # Optimising test bodies costs more time than it saves.
  target_compile_options(${folder}_test PRIVATE -O0)
  target_link_libraries(${folder}_test PRIVATE ${ARGN} host_reference GTest::gmock GTest::gtest_main rapidcheck)
  add_dependencies(${folder}_test convtune)  # it serves as their worker and compiler
  add_test(NAME ${folder} COMMAND ${folder}_test WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
endfunction()

convtune_test(base convtune_base)
convtune_test(ops convtune_ops)
convtune_test(formats convtune_formats convtune_variants)
convtune_test(device convtune_variants)
convtune_test(plan convtune_tuner convtune_runtime)
convtune_test(variants convtune_tuner)
convtune_test(bench convtune_timing)
convtune_test(db convtune_db)
convtune_test(tuner convtune_tuner)
convtune_test(runtime convtune_runtime convtune_variants convtune_db convtune_formats)
convtune_test(reports convtune_reports)

add_library(nvtx_recorder MODULE cli/nvtx_recorder.cpp)
target_link_libraries(nvtx_recorder PRIVATE convtune_nvidia_headers)

add_library(fake_driver SHARED python/fake_driver.cpp)
target_link_libraries(fake_driver PRIVATE convtune_nvidia_headers)
set_target_properties(fake_driver PROPERTIES
  OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/fake_driver)

# Only the code that threads share is instrumented: the sanitizer cannot follow the host device's fibers.
file(GLOB shared_by_threads CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/runtime/*.cpp)
add_executable(runtime_tsan_test
  runtime/concurrency_test.cpp ${shared_by_threads} ${PROJECT_SOURCE_DIR}/plan/execution/executable.cpp
  ${PROJECT_SOURCE_DIR}/db/file/claim.cpp)
set_target_properties(runtime_tsan_test PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR} EXPORT_COMPILE_COMMANDS OFF)
target_include_directories(runtime_tsan_test PRIVATE ${PROJECT_SOURCE_DIR}/runtime/include)
target_compile_options(runtime_tsan_test PRIVATE -O0 -g1 -fsanitize=thread)
target_link_options(runtime_tsan_test PRIVATE -fsanitize=thread)
target_link_libraries(runtime_tsan_test PRIVATE convtune_runtime convtune_variants convtune_db host_reference static::glib
  GTest::gtest_main)
add_test(NAME runtime_tsan COMMAND runtime_tsan_test --gtest_filter=*OnHost*)
