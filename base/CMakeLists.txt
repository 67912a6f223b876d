convtune_library(base PRIVATE static::csv static::glib static::xxhash Threads::Threads)
set_source_files_properties(version.cpp PROPERTIES COMPILE_DEFINITIONS CONVTUNE_VERSION="${PROJECT_VERSION}")
