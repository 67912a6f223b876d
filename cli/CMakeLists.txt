file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_executable(convtune ${sources})
target_link_libraries(convtune PRIVATE
  convtune_tuner convtune_runtime convtune_formats convtune_reports CLI11::CLI11 nlohmann_json::nlohmann_json)
