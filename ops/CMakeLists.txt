convtune_library(ops PUBLIC convtune_base PRIVATE nlohmann_json::nlohmann_json)
