convtune_library(plan PUBLIC convtune_ops convtune_device PRIVATE nlohmann_json::nlohmann_json)
