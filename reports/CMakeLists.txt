convtune_library(reports PUBLIC convtune_db PRIVATE nlohmann_json::nlohmann_json)
convtune_embed(convtune_reports report_page_files reports/page/*)
