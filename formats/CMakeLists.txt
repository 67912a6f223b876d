convtune_library(formats PUBLIC convtune_ops PRIVATE nlohmann_json::nlohmann_json static::csv static::glib static::zlib)
convtune_embed(convtune_formats builtin_workload_files workloads/*.csv)
convtune_embed(convtune_formats onnx_importer_files formats/onnx_importer/*.py ops/matcher/*.py)
