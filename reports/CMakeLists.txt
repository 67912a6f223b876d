convtune_library(reports PUBLIC convtune_db PRIVATE nlohmann_json::nlohmann_json)
