convtune_library(runtime PRIVATE convtune_plan convtune_db)
target_include_directories(convtune_runtime PUBLIC include)
add_library(convtune::convtune ALIAS convtune_runtime)
